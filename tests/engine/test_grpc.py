import errno

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from mms.engine.grpc_server import serve_grpc
from mms.protocols.tf_serving import protos
from mms.protocols.tf_serving.examples import CLASSIFY, REGRESS
from mms.protocols.tf_serving.tensor_proto import SUPPORTED, fill, numpy_type, to_array
from mms.tensors.model_set import ModelSet
from tests.engine.embedded import failure, listing, model, new_engine
from tests.support.system import free_ports, is_listening

TensorProto = protos.tensor_pb2.TensorProto


class Client:
    def __init__(self, port):
        self.channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.max_receive_message_length", -1)])
        self.prediction = protos.prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = protos.model_service_pb2_grpc.ModelServiceStub(self.channel)

    def predict(self, spec, inputs, outputs=(), timeout=None):
        request = protos.predict_pb2.PredictRequest(model_spec=spec, output_filter=outputs)
        for name, array in inputs.items():
            fill(request.inputs[name], np.asarray(array), as_content=True)
        return self.prediction.Predict(request, timeout)

    def reload(self, **paths):
        config = listing(*(model(path, name) for name, path in paths.items()))
        request = protos.model_management_pb2.ReloadConfigRequest(config=config)
        return self.models.HandleReloadConfigRequest(request)


@pytest.fixture
def serve(models):
    """Serve the named models, and return a client."""
    servers = []

    def serve(*names, **flags):
        engine = new_engine(*(model(models / name, name) for name in names), **flags)
        (port,) = free_ports(1)
        servers.append(serve_grpc(engine, [f"127.0.0.1:{port}"], 4, health=True))
        return Client(port)

    yield serve
    for server in servers:
        server.stop(None).wait()


def refusal(call, *arguments, **keywords):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **keywords)
    return caught.value.code(), caught.value.details()


def example(x):
    return {"features": {"feature": {"x": {"float_list": {"value": [x]}}}}}


A_AND_B = {"a": np.float32([5, 7]), "b": np.float32([1, 2])}
EXAMPLES = {"example_list": {"examples": [example(2), example(4)]}}


def test_predict_replies_in_typed_fields(serve):
    client = serve("two")
    reply = client.predict({"name": "two"}, A_AND_B)
    assert {name: tensor.float_val[:] for name, tensor in reply.outputs.items()} == {
        "sum": [6, 9],
        "diff": [4, 5],
    }
    spec = reply.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("two", 1, "serving_default")
    assert list(client.predict({"name": "two"}, A_AND_B, ["diff"]).outputs) == ["diff"]


def test_large_reply_as_tensor_content(serve):
    numbers = np.arange(2**20)
    reply = serve("ints", enable_serialization_as_tensor_content=True).predict(
        {"name": "ints"}, {"x": numbers}
    )
    assert reply.outputs["y"].tensor_content == numbers.tobytes()


def test_bad_predict_requests(serve):
    client, two = serve("two"), {"name": "two"}
    for arguments, code, cause in [
        (({}, A_AND_B), StatusCode.INVALID_ARGUMENT, "Missing ModelSpec"),
        (({"name": "other"}, A_AND_B), StatusCode.NOT_FOUND, "Latest(other)"),
        (({**two, "version": {"value": 0}}, A_AND_B), StatusCode.NOT_FOUND, "Specific(two, 0)"),
        (({**two, "version_label": "new"}, A_AND_B), StatusCode.INVALID_ARGUMENT, "label: new"),
        (({**two, "signature_name": "s"}, A_AND_B), StatusCode.FAILED_PRECONDITION, '"s" not found'),
        ((two, {"a": A_AND_B["a"]}), StatusCode.INVALID_ARGUMENT, "required: {b}"),
        ((two, {**A_AND_B, "c": [1]}), StatusCode.INVALID_ARGUMENT, "not found in signature: c"),
        ((two, {**A_AND_B, "b": [1]}), StatusCode.INVALID_ARGUMENT, "b to be float32, not int64"),
        ((two, {**A_AND_B, "b": np.float32([1, 2, 3])}), StatusCode.INVALID_ARGUMENT, "Incompatible shapes"),
        ((two, A_AND_B, ["c"]), StatusCode.INVALID_ARGUMENT, "not found in signature: c"),
        ((two, A_AND_B, ["sum", "sum"]), StatusCode.INVALID_ARGUMENT, "duplicate"),
        (({"name": "é" * 9000}, A_AND_B), StatusCode.NOT_FOUND, "é...TRUNCATED"),
    ]:
        got, details = refusal(client.predict, *arguments)
        assert got == code
        assert cause in details


def test_client_deadline_frees_the_thread(serve):
    client = serve("spin")
    for _ in range(4):  # The server has this many threads.
        code, _ = refusal(client.predict, {"name": "spin"}, {"x": [2**60]}, timeout=0.2)
        assert code == StatusCode.DEADLINE_EXCEEDED
    assert client.predict({"name": "spin"}, {"x": [3]}, timeout=30).outputs["y"].int64_val == [3]


def test_classify_and_regress(serve):
    client = serve("half")
    spec = {"name": "half", "signature_name": "classify"}
    reply = client.prediction.Classify(
        protos.classification_pb2.ClassificationRequest(model_spec=spec, input=EXAMPLES)
    )
    classes = [[(each.label, each.score) for each in row.classes] for row in reply.result.classifications]
    assert classes == [[("half", 3)], [("half", 4)]]

    request = protos.regression_pb2.RegressionRequest(
        model_spec={"name": "half", "signature_name": "regress"}
    )
    assert refusal(client.prediction.Regress, request)[0] == StatusCode.INVALID_ARGUMENT
    request.MergeFrom(
        type(request)(input={"example_list_with_context": {"context": example(6), "examples": [{}]}})
    )
    assert [each.value for each in client.prediction.Regress(request).result.regressions] == [5]
    strict = serve("half", enable_signature_method_name_check=True)
    assert "method_name" in refusal(strict.prediction.Regress, request)[1]


def test_multi_inference(serve):
    client = serve("half")

    def infer(*tasks):
        request = protos.inference_pb2.MultiInferenceRequest(input=EXAMPLES)
        for name, signature, method in tasks:
            request.tasks.add(model_spec={"name": name, "signature_name": signature}, method_name=method)
        return client.prediction.MultiInference(request).results

    regress = ("half", "regress", REGRESS)
    values, classes = infer(regress, ("half", "classify", CLASSIFY))
    assert [each.value for each in values.regression_result.regressions] == [3, 4]
    assert classes.classification_result.classifications[1].classes[0].score == 4
    assert classes.model_spec.signature_name == "classify"
    assert refusal(infer)[0] == StatusCode.INVALID_ARGUMENT
    assert "Duplicate" in refusal(infer, regress, regress)[1]
    assert "same model" in refusal(infer, regress, ("other", "classify", CLASSIFY))[1]
    assert refusal(infer, ("half", "regress", "tensorflow/serving/predict"))[0] == StatusCode.UNIMPLEMENTED


def test_metadata_status_and_health(serve):
    client = serve("two")
    request = protos.get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "two"})
    assert refusal(client.prediction.GetModelMetadata, request)[0] == StatusCode.INVALID_ARGUMENT
    request.metadata_field.append("signature_def")
    signatures = protos.get_model_metadata_pb2.SignatureDefMap()
    assert client.prediction.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    assert set(signatures.signature_def) == {"serving_default", "__saved_model_init_op"}

    reply = client.models.GetModelStatus(
        protos.get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "two"})
    )
    (status,) = reply.model_version_status
    assert (status.version, status.state) == (1, status.AVAILABLE)
    health = health_pb2_grpc.HealthStub(client.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING


def test_reload_replaces_the_model_list(serve, models, tmp_path):
    client = serve("two")
    assert refusal(client.reload, other=tmp_path)[0] == StatusCode.NOT_FOUND
    assert client.predict({"name": "two"}, A_AND_B).outputs
    assert client.reload(other=models / "ints").status.error_code == 0
    assert client.predict({"name": "other"}, {"x": [3]}).outputs["y"].int64_val == [3]
    assert refusal(client.predict, {"name": "two"}, A_AND_B)[0] == StatusCode.NOT_FOUND


def test_reload_is_refused_where_the_server_manages_the_models():
    (port,) = free_ports(1)
    server = serve_grpc(ModelSet("a SavedModel"), [f"127.0.0.1:{port}"], 1)
    assert refusal(Client(port).reload)[0] == StatusCode.PERMISSION_DENIED
    server.stop(None)


def test_taken_port_raises_and_frees_the_others():
    taken, other = free_ports(2)
    holder = serve_grpc(new_engine(), [f"127.0.0.1:{taken}"], 1)
    with pytest.raises(OSError, match=str(taken)) as caught:
        serve_grpc(new_engine(), [f"127.0.0.1:{other}", f"127.0.0.1:{taken}"], 1)
    holder.stop(None)
    assert caught.value.errno == errno.EADDRINUSE
    assert not is_listening(other)


@given(
    st.sampled_from([dtype for dtype in map(numpy_type, SUPPORTED) if not dtype.hasobject]),
    arrays.arrays(np.int8, arrays.array_shapes(min_dims=0, min_side=0)),
    st.booleans(),
)
def test_tensors_round_trip(dtype, numbers, as_content):
    proto, array = TensorProto(), numbers.astype(dtype).T
    fill(proto, array, as_content)
    np.testing.assert_array_equal(
        to_array(TensorProto.FromString(proto.SerializeToString())), array, strict=True
    )


def tensor(dtype, shape, **values):
    return TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": size} for size in shape]}, **values)


def test_short_value_lists_repeat_their_last():
    assert to_array(tensor("DT_UINT8", [3], int_val=[1, 300])).tolist() == [1, 44, 44]
    assert to_array(tensor("DT_STRING", [2], string_val=[b"a\0"])).tolist() == [b"a\0", b"a\0"]
    assert to_array(tensor("DT_FLOAT", [2])).tolist() == [0, 0]


@pytest.mark.parametrize(
    "proto",
    [
        tensor("DT_FLOAT", [-1]),
        tensor("DT_FLOAT", [2**40], float_val=[1]),
        tensor("DT_FLOAT", [0, 2**62]),
        tensor("DT_FLOAT", [1] * 100),
        tensor("DT_FLOAT", [2], tensor_content=b"1234"),
        tensor("DT_STRING", [1], tensor_content=b"12345678"),
        tensor("DT_COMPLEX64", [1], scomplex_val=[1]),
        tensor("DT_RESOURCE", []),
        tensor(99, []),
    ],
)
def test_malformed_tensors_are_refused(proto):
    assert "tensor parsing error" in failure(to_array, proto).message
