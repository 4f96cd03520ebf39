"""The Open Inference Protocol over HTTP. tests/clients has the real clients."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.released.models import save_adder, save_all
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import ROOT

LENGTH = "Inference-Header-Content-Length"
ROW = np.array([[1, 2, 3]], "<f4")
GENERATING = """
    import pathlib, time
    def words(request):
        yield "caf\\xe9".encode()[:-1]
        yield "caf\\xe9".encode()[-1:]
        while "gate" in request and not pathlib.Path(request["gate"]).exists():
            time.sleep(0.01)
        yield f" {1 // request['divisor']}"
    def handle(data, context):
        bodies = [each["body"] for each in data or ()]
        return [words(each) if "divisor" in each else each["echo"] for each in bodies]
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save_all(tmp_path_factory.mktemp("saved")) / "onnx"


@pytest.fixture(scope="module")
def server(_shared_server, saved, tmp_path_factory):
    for name in ("matrix", "two", "strings"):
        _shared_server.load(name, saved / name)
    handler = write_files(tmp_path_factory.mktemp("words"), {"handler.py": GENERATING})
    _shared_server.load("words", handler, batch_size=2, max_batch_delay=1)
    return _shared_server


def infer(server, name, binary=b"", **document):
    head = json.dumps(document).encode()
    return server.post(f"/v2/models/{name}/infer", data=head + binary, headers={LENGTH: str(len(head))})


def matrix(**fields):
    return {"name": "x", "datatype": "FP32", "shape": [1, 3]} | fields


def sized(size, **fields):
    return matrix(parameters={"binary_data_size": size}, **fields)


def events(reply):
    assert (reply.status_code, reply.headers["Content-Type"]) == (200, "text/event-stream; charset=utf-8")
    return (json.loads(line.removeprefix(b"data: ")) for line in reply.iter_lines(1) if line)


def test_json_and_binary_tensors_mix_both_ways(server):
    inputs = [
        {"name": "b", "datatype": "INT64", "shape": [1], "parameters": {"binary_data_size": 8}},
        {"name": "a", "datatype": "FP64", "shape": [1], "data": [None]},
    ]
    outputs = [{"name": "p"}, {"name": "q", "parameters": {"binary_data": False}}]
    number = (2**62 + 1).to_bytes(8, "little")
    reply = infer(
        server, "two", number, inputs=inputs, outputs=outputs, parameters={"binary_data_output": True}
    )
    length = int(reply.headers[LENGTH])
    p, q = json.loads(reply.content[:length])["outputs"]
    assert (p["parameters"], reply.content[length:]) == ({"binary_data_size": 8}, number)
    assert (q["datatype"], np.isnan(q["data"]).tolist()) == ("FP32", [True])


def test_a_bare_tensor_takes_the_models_shape(server):
    reply = server.post("/v2/models/matrix/infer", data=ROW.tobytes(), headers={LENGTH: "0"})
    assert reply.content.endswith(ROW.tobytes())
    assert b'"shape":[1,3]' in reply.content


@pytest.mark.parametrize(
    ("tensor", "binary", "cause"),
    [
        (sized(8), bytes(8), "takes 12 bytes, but has 8"),
        (sized(12, shape=[10**15, 10**15]), bytes(12), "but has 12"),
        (sized(10**12), bytes(12), "12 bytes are left"),
        (sized(12), bytes(13), "1 bytes of the request belong to no input"),
        (sized(0, shape=[10**9, 0]), b"", "is empty"),
        (sized(5, datatype="BYTES", shape=[1]), b"\xff\xff\xff\xffa", "not 1 strings"),
        (matrix(data=[1, 2]), b"", "takes 3 values, but has 2"),
        (matrix(data=[[1, 2], [3]]), b"", "lists of different lengths"),
        (matrix(data=[1, "2", 3]), b"", 'has the value "2"'),
        (matrix(data=[1, 2, 300], datatype="INT8"), b"", "INT8 cannot hold"),
        (matrix(data=[1, 2, 3], shape=[-1, 3]), b"", "not a list of sizes"),
        (matrix(data=[1, 2, 3], datatype="float"), b"", "Use one of BOOL"),
        (matrix(data=[1, 2, 3], shape=[3, 1]), b"", "expects the shape [-1, 3]"),
        (matrix(parameters={"shared_memory_region": "r"}), b"", "shared memory"),
    ],
)
def test_bad_input_is_named(server, tensor, binary, cause):
    assert cause in error_of(infer(server, "matrix", binary, inputs=[tensor]), 400)


def test_unknown_names_are_named(server):
    row = [matrix(data=[1, 2, 3])]
    assert "Its outputs are y" in error_of(infer(server, "matrix", inputs=row, outputs=[{"name": "z"}]), 400)
    assert error_of(infer(server, "absent", inputs=row), 404).startswith("Request for unknown model")
    assert "Call its generate route" in error_of(infer(server, "words", inputs=row), 404)
    assert "has no explanations" in error_of(server.post("/explanations/words", json={}), 404)


def test_metadata_is_no_traffic_and_statistics_are_whole(server, saved):
    server.load("counted", saved / "matrix")
    tensor = {"name": "x", "datatype": "FP32", "shape": [-1, 3]}
    assert server.get("/v2/models/counted").json()["inputs"] == [tensor]
    assert server.get("/v2/models/words/versions/1").json()["inputs"] == []
    for data in ([1, 2, 3], [1]):
        infer(server, "counted", inputs=[matrix(data=data)])
    (found,) = server.get("/v2/models/counted/stats").json()["model_stats"]
    counts = {stage: each["count"] for stage, each in found["inference_stats"].items()}
    assert (found["version"], counts["success"], counts["fail"], len(counts)) == ("1", 1, 1, 8)


def test_a_model_with_tensors_generates(server):
    reply = server.post("/v2/models/strings/generate", json={"x": "a", "id": "7"}).json()
    assert reply == {"model_name": "strings", "model_version": "1", "id": "7", "y": "a"}
    (event,) = events(server.post("/v2/models/matrix/generate_stream", json={"parameters": {"x": [1, 2, 3]}}))
    assert event["y"] == [1, 2, 3]


def test_a_handler_generates(server):
    def generate(**body):
        return server.post("/v2/models/words/generate", data=json.dumps(body)).json()

    assert generate(echo="hi") == {"model_name": "words", "model_version": "1", "text_output": "hi"}
    assert generate(echo={"score": 1})["score"] == 1
    assert generate(divisor=1)["text_output"] == "café 1"
    assert "ZeroDivisionError" in generate(divisor=0)["error"]


def test_a_handler_streams_events_and_a_late_failure_is_one(server, tmp_path):
    body = {"divisor": 0, "gate": str(tmp_path / "go")}
    stream = events(server.post("/v2/models/words/generate_stream", json=body, stream=True))
    assert next(stream)["text_output"] + next(stream)["text_output"] == "café"
    (tmp_path / "go").touch()
    assert ["by zero" in each["error"] for each in stream] == [True]


def test_a_triton_configuration_is_followed(server, tmp_path):
    for version in (1, 2, 3):
        save_adder(tmp_path / f"{version}/model.onnx/model.onnx", version)
    config = """
        backend: "onnxruntime"  max_batch_size: 8
        input { name: "x" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
        output { name: "y" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
        version_policy { specific { versions: [1, 2] } }
        dynamic_batching { max_queue_delay_microseconds: 2000 }
        model_warmup [{ name: "not [ a list" batch_size: 1 }]  # Nor is [ this.
        rate_limiter { resources [] }
    """
    server.load("triton", write_files(tmp_path, {"config.pbtxt": config.replace("\n", "\r")}))
    (output,) = infer(server, "triton", inputs=[matrix(shape=[2, 1], data=[0, 1])]).json()["outputs"]
    assert (output["shape"], output["data"]) == ([2, 1], [2, 3])
    assert [server.describe("triton")[key] for key in ("batchSize", "maxBatchDelay")] == [8, 2]


@pytest.mark.parametrize(
    ("config", "cause"),
    [("sequence_batching { control_input [] }", "sequence"), ("input {", "cannot be read")],
)
def test_a_configuration_that_cannot_be_followed_stops_only_this_protocol(server, tmp_path, config, cause):
    save_adder(tmp_path / "1/model.onnx", 1)
    server.load("odd", write_files(tmp_path, {"config.pbtxt": config}))
    assert server.predict("odd", [1]) == [2]
    assert cause in error_of(infer(server, "odd", inputs=[matrix(shape=[1], data=[0])]), 400)
    assert cause in error_of(server.get("/v2/models/odd"), 400)
    assert server.get("/v2/models/odd/ready").json()["ready"] is False
    server.unload("odd")


def test_a_request_for_an_unknown_version_is_no_versions_error(server, tmp_path):
    save_adder(tmp_path / "1/model.onnx", 1)
    server.load("lone", tmp_path)
    assert server.post("/predictions/lone/9", json={"instances": [1]}).status_code == 404
    (stats,) = server.get("/v2/models/lone/stats").json()["model_stats"]
    assert stats["inference_stats"]["fail"]["count"] == 0


def test_shared_memory_is_refused_by_name(server):
    assert "Shared memory" in error_of(server.post("/v2/systemsharedmemory/region/a/unregister"), 400)


def test_without_a_store_the_repository_is_the_model_roots(start_server, tmp_path):
    save_adder(tmp_path / "root/m/1/model.onnx", 1)
    server = start_server("--multi-model", env={"MMS_MODEL_ROOT": str(tmp_path / "root")})
    for amount in (1, 2):
        save_adder(tmp_path / "root/m/1/model.onnx", amount)
        assert server.post("/v2/repository/models/m/load").ok
        assert server.predict("m", [0]) == [amount]
    save_adder(tmp_path / "outside/1/model.onnx", 1)
    (tmp_path / "root/link").symlink_to(tmp_path / "outside")
    assert "outside the folders" in error_of(server.post("/v2/repository/models/link/load"), 403)
    assert server.post("/v2/repository/models/m/unload").ok
    states = [(each["name"], each["state"]) for each in server.post("/v2/repository/index").json()]
    assert states == [("link", "UNAVAILABLE"), ("m", "UNAVAILABLE")]
    assert server.post("/models?url=m").ok  # TorchServe's clients give a name in the store.


def test_the_descriptors_are_those_of_the_proto(tmp_path):
    folder = ROOT / "mms/protocols/open_inference"
    command = ["-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={tmp_path / 'new'}", "service.proto"]
    subprocess.run([sys.executable, *command], cwd=folder, check=True)
    assert (tmp_path / "new").read_bytes() == (folder / "service.desc").read_bytes(), "run `make protos`"
