import io
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser

from mms.core.errors import DeadlineExceeded, StatusError
from mms.instance.runtimes.onnx import Graph
from tests.support.server import error_of
from tests.support.system import MMS


def save(path, graph, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]> {graph}')
    for tensor in model.graph.initializer:  # only raw data can be stored externally
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, path, **options)
    return path


def doubler(path, factor=2, **options):
    graph = f"g (float[N,2] x) => (float[N,2] y) <float[2] k = {{{factor}, {factor}}}> {{ y = Mul(x, k) }}"
    return save(path, graph, **options)


def test_payload_forms_and_bad_inputs(server, tmp_path):
    server.load("m", doubler(tmp_path / "anything.onnx").parent)
    assert server.predict("m", [[1, 2], [3, 4]]) == [[2, 4], [6, 8]]
    assert server.invoke("m", json={"inputs": {"x": [[1, 2]]}}).json() == {"outputs": [[2, 4]]}
    np.save(npy := io.BytesIO(), np.float32([[1, 2]]))
    forms = {"text/csv": "1,2", "application/jsonlines": "[1,2]\n", "application/x-npy": npy.getvalue()}
    for kind, body in forms.items():
        reply = server.invoke("m", data=body, headers={"Content-Type": kind, "Accept": "application/json"})
        assert reply.json() == {"predictions": [[2, 4]]}, kind
    assert "invalid dimensions" in error_of(server.invoke("m", json={"instances": [[1, 2, 3]]}), 400)
    assert "Invalid rank" in error_of(server.invoke("m", json={"instances": [1]}), 400)
    assert "ONNX model" in error_of(server.post("/v1/models/m:classify", json={}), 400)
    (worker,) = server.workers("m")
    assert worker["restPort"] is None
    assert "libtensorflow" not in Path(f"/proc/{worker['pid']}/maps").read_text()


def test_versions_status_and_metadata(server, tmp_path):
    doubler(tmp_path / "1/model.onnx")
    doubler(tmp_path / "10/model.onnx", 10)
    server.load("m", tmp_path)
    assert server.predict("m", [[1, 2]]) == [[10, 20]]
    request = {"instances": [[1, 2]]}
    assert server.post("/v1/models/m/versions/1:predict", json=request).json() == {"predictions": [[2, 4]]}
    assert "Specific(m, 2)" in error_of(server.post("/v1/models/m/versions/2:predict", json=request), 404)
    statuses = server.get("/v1/models/m").json()["model_version_status"]
    assert {(each["version"], each["state"]) for each in statuses} == {
        ("1", "AVAILABLE"),
        ("10", "AVAILABLE"),
    }
    signatures = server.get("/v1/models/m/metadata").json()["metadata"]["signature_def"]["signature_def"]
    x = signatures["serving_default"]["inputs"]["x"]
    assert (x["dtype"], [dim["size"] for dim in x["tensor_shape"]["dim"]]) == ("DT_FLOAT", ["-1", "2"])


def test_external_data_in_a_hugging_face_layout_and_by_the_files_path(server, tmp_path):
    file = doubler(
        tmp_path / "onnx/model.onnx", save_as_external_data=True, size_threshold=0, location="data"
    )
    assert (tmp_path / "onnx/data").is_file()
    doubler(tmp_path / "onnx/model_quantized.onnx", 3)
    (tmp_path / "config.json").write_text("{}")
    for name, url in {"folder": tmp_path, "file": file}.items():
        server.load(name, url)
        assert server.predict(name, [[1, 2]]) == [[2, 4]]


def test_what_cannot_be_served_fails_the_load_with_the_reason(server, tmp_path):
    doubler(tmp_path / "two/encoder.onnx")
    doubler(tmp_path / "two/decoder.onnx")
    assert "decoder.onnx, encoder.onnx" in error_of(server.try_load("m", tmp_path / "two"), 400)
    (broken := tmp_path / "broken.onnx").write_text("not a model")
    assert "cannot load broken.onnx" in error_of(server.try_load("m", broken), 500)
    listy = save(tmp_path / "s.onnx", "g (float[N] x) => (seq(float[N]) y) { y = SequenceConstruct(x) }")
    assert "y is a seq(tensor(float))" in error_of(server.try_load("m", listy), 500)


def test_a_missing_onnx_runtime_names_the_extra(server, tmp_path):
    doubler(tmp_path / "model.onnx")
    (tmp_path / "code/lib").mkdir(parents=True)
    (tmp_path / "code/lib/onnxruntime.py").write_text("raise ModuleNotFoundError('onnxruntime')")
    assert "mms-server[onnx]" in error_of(server.try_load("m", tmp_path), 500)


def test_strings_half_floats_and_class_probabilities(server, tmp_path):
    graph = """g (string[N] text, float16[N,2] p) =>
        (string[N] echo, float16[N,2] half, seq(map(string, float)) odds) {
        echo = Identity(text)
        half = Identity(p)
        wide = Cast<to=1>(p)
        odds = ai.onnx.ml.ZipMap<classlabels_strings=["no", "yes"]>(wide)
    }"""
    server.load("m", save(tmp_path / "model.onnx", graph))
    row = {"text": "café", "p": [0.25, 0.75]}
    assert server.predict("m", [row]) == [{"echo": "café", "half": [0.25, 0.75], "odds": [0.25, 0.75]}]
    assert "UTF-8" in error_of(server.invoke("m", json={"instances": [row | {"text": {"b64": "/w=="}}]}), 400)


def test_half_handlers(server, tmp_path):
    doubler(tmp_path / "model.onnx")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/inference.py").write_text(
        "def input_handler(data, context):\n    return b'{\"instances\": [[%s]]}' % data.read()\n"
        "def output_handler(response, context):\n"
        "    return str(response.json()['predictions']), 'text/plain'\n"
    )
    server.load("m", tmp_path)
    assert server.invoke("m", data="1,2").text == "[[2.0, 4.0]]"


def test_a_deadline_stops_a_running_graph(tmp_path):
    text = """g (int64 turns) => (float y) <float zero = {0}, bool on = {1}> {
        y = Loop(turns, on, zero) <body = b (int64 i, bool go, float a) => (bool again, float c) {
            again = Identity(go)
            c = Cos(a)
        }>
    }"""
    graph = Graph(onnxruntime.InferenceSession(save(tmp_path / "loop.onnx", text)))
    for _ in range(2):
        with pytest.raises(StatusError) as caught:
            graph.run("serving_default", {"turns": np.array(10**8)}, time.monotonic() + 0.05, ["y"])
        assert caught.value.status == DeadlineExceeded.status
        assert graph.run("serving_default", {"turns": np.array(1)}, time.monotonic() + 60, ["y"]) == {"y": 1}


def test_check_tries_a_prediction(tmp_path):
    result = subprocess.run(
        [MMS, "check", doubler(tmp_path / "model.onnx").parent], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "input  x" in result.stdout
    assert '"predictions"' in result.stdout


def test_an_index_beyond_an_embedding_table_is_the_callers_fault(server, tmp_path):
    graph = "g (int64[N] ids) => (float[N] y) <float[2] table = {5, 7}> { y = Gather(table, ids) }"
    server.load("m", save(tmp_path / "model.onnx", graph), batch_size=4)
    assert server.predict("m", [1, 0]) == [7, 5]
    assert "out of data bounds" in error_of(server.invoke("m", json={"instances": [9]}), 400)


def test_records_fit_inputs_of_one_column_each(server, tmp_path):
    graph = "g (float[N,1] a, float[N,1] b) => (float[N,2] y) { y = Concat <axis = 1> (a, b) }"
    server.load("m", save(tmp_path / "model.onnx", graph))
    from_csv = server.invoke("m", data="a,b\n1,2\n3,4", headers={"Content-Type": "text/csv"}).json()
    assert (
        server.predict("m", [{"a": 1, "b": 2}, {"a": 3, "b": 4}])
        == from_csv["predictions"]
        == [[1, 2], [3, 4]]
    )
