"""TF Serving's REST and gRPC APIs, on each runtime."""

import json

import grpc
from google.protobuf import json_format

from tests.released import protos
from tests.released.payloads import CSV, JSON, send
from tests.released.records import check_replies, masked, summary

ONE, EXAMPLES = '{"instances": [0]}', '{"examples": [{"x": 1.5}]}'
# Each is the method, the path below /v1/models/ and the body.
REST = [
    ("GET", "versions", ""),
    ("GET", "versions/versions/1", ""),
    ("GET", "versions/versions/3", ""),
    ("GET", "versions/labels/stable", ""),
    ("GET", "versions/metadata", ""),
    ("GET", "versions/versions/1/metadata", ""),
    ("GET", "versions/versions/3/metadata", ""),
    ("GET", "two/metadata", ""),
    ("GET", "ints/metadata", ""),
    ("GET", "bools/metadata", ""),
    ("GET", "blob/metadata", ""),
    ("GET", "classifier/metadata", ""),
    ("GET", "absent", ""),
    ("GET", "absent/metadata", ""),
    ("GET", "versions:predict", ""),
    ("POST", "versions", ONE),
    ("POST", "versions:predict", ONE),
    ("POST", "versions:predict", '{"inputs": [0]}'),
    ("POST", "versions:predict", '{"signature_name": "same", "inputs": [0]}'),
    ("POST", "versions:predict", '{"signature_name": "absent", "inputs": [0]}'),
    ("POST", "versions:predict", '{"instances": ["a"]}'),
    ("POST", "versions:predict", "[0]"),
    ("POST", "versions:predict", "{}"),
    ("POST", "versions:predict", "{"),
    ("POST", "versions:predict", ""),
    ("POST", "versions/versions/1:predict", ONE),
    ("POST", "versions/versions/3:predict", ONE),
    ("POST", "versions/versions/one:predict", ONE),
    ("POST", "versions/labels/stable:predict", ONE),
    ("POST", "versions:guess", ONE),
    ("POST", "versions:classify", EXAMPLES),
    ("POST", "versions:regress", EXAMPLES),
    ("POST", "absent:predict", ONE),
    ("POST", "matrix:predict", '{"instances": [[1, 2]]}'),
    ("POST", "two:predict", '{"instances": [{"a": 1.5, "b": 2}]}'),
    ("POST", "two:predict", '{"inputs": {"a": [NaN], "b": [2]}}'),
    ("POST", "blob:predict", '{"instances": [{"b64": "aGk="}]}'),
    ("POST", "classifier:classify", EXAMPLES),
    ("POST", "classifier:regress", EXAMPLES),
    ("POST", "regressor:regress", EXAMPLES),
    ("POST", "regressor/versions/1:regress", '{"examples": []}'),
]


def tensor(kind, sizes, **values):
    return {"dtype": f"DT_{kind}", "tensor_shape": {"dim": [{"size": each} for each in sizes]}, **values}


ZERO = {"inputs": {"x": tensor("FLOAT", [1], float_val=[0])}}
TWO = {"inputs": {"a": tensor("FLOAT", [1], float_val=[1.5]), "b": tensor("INT64", [1], int64_val=[2])}}
FEATURES = {"features": {"feature": {"x": {"float_list": {"value": [1.5]}}}}}
INPUT = {"input": {"example_list": {"examples": [FEATURES]}}}
SIGNATURES = {"metadata_field": ["signature_def"]}
# The method and the case, then the model, the rest of its `model_spec` and the other fields.
GRPC = {
    "Predict": ("versions", {}, ZERO),
    "Predict version": ("versions", {"version": 1}, ZERO),
    "Predict signature": ("versions", {"signature_name": "same"}, ZERO),
    "Predict packed": ("vector", {}, {"inputs": {"x": tensor("FLOAT", [1], tensor_content="AACAPw==")}}),
    "Predict one value for all": ("matrix", {}, {"inputs": {"x": tensor("FLOAT", [1, 3], float_val=[7])}}),
    "Predict strings": ("strings", {}, {"inputs": {"x": tensor("STRING", [1], string_val=["aGk="])}}),
    "Predict bools": ("bools", {}, {"inputs": {"x": tensor("BOOL", [2], bool_val=[True, False])}}),
    "Predict several inputs": ("two", {}, TWO),
    "Predict output filter": ("two", {}, TWO | {"output_filter": ["p"]}),
    "Predict unknown output": ("two", {}, TWO | {"output_filter": ["absent"]}),
    "Predict input missing": ("two", {}, {"inputs": {"a": TWO["inputs"]["a"]}}),
    "Predict unknown input": ("versions", {}, {"inputs": {"z": ZERO["inputs"]["x"]}}),
    "Predict wrong type": ("versions", {}, {"inputs": {"x": TWO["inputs"]["b"]}}),
    "Predict wrong shape": ("matrix", {}, ZERO),
    "Predict unknown signature": ("versions", {"signature_name": "absent"}, ZERO),
    "Predict unknown version": ("versions", {"version": 3}, ZERO),
    "Predict unknown label": ("versions", {"version_label": "stable"}, ZERO),
    "Predict unknown model": ("absent", {}, ZERO),
    "Predict no model": (None, {}, ZERO),
    "Classify": ("classifier", {}, INPUT),
    "Classify without such a signature": ("versions", {}, INPUT),
    "Regress": ("regressor", {}, INPUT),
    "Regress no input": ("regressor", {}, {}),
    "MultiInference": ("classifier", {}, INPUT),
    "GetModelMetadata": ("versions", {}, SIGNATURES),
    "GetModelMetadata version": ("two", {"version": 1}, SIGNATURES),
    "GetModelMetadata no field": ("versions", {}, {}),
    "GetModelStatus": ("versions", {}, {}),
    "GetModelStatus version": ("versions", {"version": 1}, {}),
    "GetModelStatus unknown version": ("versions", {"version": 3}, {}),
    "GetModelStatus unknown model": ("absent", {}, {}),
    "HandleReloadConfigRequest": (None, {}, {}),
}


def applies(runtime_name, model):
    return runtime_name != "onnx" or not str(model).startswith(("classifier", "regressor"))


def test_rest_calls_get_the_released_replies(runtime):
    name, server, prefix = runtime
    replies = {
        f"{method} {path} {body}".strip(): summary(
            send(server, f"/v1/models/{prefix}{path}", (JSON, body), method=method)
        )
        for method, path, body in REST
        if applies(name, path)
    }
    with_csv = send(server, f"/v1/models/{prefix}versions:predict", (CSV, ONE), {"Accept": CSV})
    replies["other types are ignored"] = summary(with_csv)
    check_replies(f"rest_{name}", replies, like=None if name == "embedded" else "rest_embedded")


def call(channel, method, fields):
    request = json_format.ParseDict(fields, protos.message_class(method.input_type)())
    stub = channel.unary_unary(f"/{method.containing_service.full_name}/{method.name}")
    try:
        reply = protos.message_class(method.output_type).FromString(stub(request.SerializeToString(), 60))
    except grpc.RpcError as error:
        return [error.code().name, masked(error.details())]
    # Maps have no order on the wire, so keys are sorted to make recordings repeatable.
    return [
        "OK",
        masked(json.loads(json_format.MessageToJson(reply, sort_keys=True, descriptor_pool=protos.POOL))),
    ]


def test_grpc_calls_get_the_released_replies(runtime):
    name, server, prefix = runtime
    files = (protos.load(f"tensorflow_serving/apis/{each}_service.proto") for each in ("prediction", "model"))
    methods = {
        each.name: each for file in files for own in file.services_by_name.values() for each in own.methods
    }
    replies = {}
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        for case, (model, spec, fields) in GRPC.items():
            named = {"model_spec": {"name": prefix + model, **spec}} if model else {}
            if case == "MultiInference":
                tasks = [
                    {
                        "model_spec": {"name": prefix + model, "signature_name": each},
                        "method_name": f"tensorflow/serving/{each}",
                    }
                    for each in ("classify", "regress")
                ]
                named = {"tasks": tasks}
            if applies(name, model):
                replies[case] = call(channel, methods[case.split()[0]], named | fields)
    check_replies(f"grpc_{name}", replies, like=None if name == "embedded" else "grpc_embedded")
