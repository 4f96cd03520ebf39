"""Cortex projects, served unchanged."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from onnx import TensorProto, helper, save

from tests.support.server import error_of
from tests.support.system import wait_for

ECHO = """
import os, sys, threading
from cortex_internal.lib.log import logger
from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response, StreamingResponse
import helper

class PythonPredictor:
    def __init__(self, metrics_client, job_spec, config):
        self.config, self.metrics, self.thread = config, metrics_client, threading.get_ident()

    def predict(self, headers, query_params, payload):
        self.metrics.increment("calls", value=1, tags={"a": "b"})
        match query_params.get("do"):
            case "facts":
                return [self.config, os.environ["FLAG"], helper.NAME, headers["X-MiXed"],
                        query_params.getlist("n"), self.thread == threading.get_ident(),
                        "tensorflow" in open("/proc/self/maps").read()]
            case "form":
                file = payload["file"]
                return [payload["word"], file.filename, file.content_type, file.file.read().decode()]
            case "response":
                return Response("<p>", 201, {"X-Own": "1"}, "text/html", BackgroundTask(print, "task ran"))
            case "stream":
                return StreamingResponse(iter(["a", "b", "c"]), media_type="text/csv")
            case "file":
                return FileResponse("src/helper.py")
            case "raise":
                raise KeyError("oops")
        return payload

    def post_predict(self, response, payload):
        logger.info(f"after {response!r}")
"""
MINIMAL = "class PythonPredictor:\n  def __init__(self, config): pass\n  def predict(self): return 1"


def project(folder, source, files=(), **predictor):
    api = {"name": "api", "kind": "RealtimeAPI", "predictor": {"type": "python", "path": "p.py", **predictor}}
    return write(folder, {"cortex.yaml": yaml.dump([api]), "p.py": source, **dict(files)})


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(content))
    return folder


def test_payloads_arguments_and_results(server, tmp_path):
    files = {"src/helper.py": "NAME = 'mine'"}
    server.load("m", project(tmp_path, ECHO, files, config={"k": 1}, env={"FLAG": True}, python_path="src"))

    def call(do=None, **options):
        return server.invoke("m", params={"do": do, "n": [1, 2]}, **options)

    assert call("facts", headers={"x-mixed": "v"}).json() == [
        {"k": 1},
        "true",
        "mine",
        "v",
        ["1", "2"],
        True,
        False,
    ]
    assert call(json={"a": [1]}).json() == {"a": [1]}
    text = call(data="é".encode("latin-1"), headers={"Content-Type": "text/plain; charset=latin-1"})
    assert (text.text, text.headers["Content-Type"]) == ("é", "text/plain; charset=utf-8")
    raw = call(data=b"\xff")
    assert (raw.content, raw.headers["Content-Type"]) == (b"\xff", "application/octet-stream")
    form = call("form", data={"word": "w"}, files={"file": ("f.txt", "inside", "text/x")})
    assert form.json() == ["w", "f.txt", "text/x", "inside"]
    own = call("response")
    assert (own.status_code, own.text, own.headers["X-Own"]) == (201, "<p>", "1")
    stream = call("stream")
    assert (stream.text, stream.headers["Content-Type"]) == ("abc", "text/csv; charset=utf-8")
    assert call("file").text == "NAME = 'mine'"
    assert "oops" in error_of(call("raise"), 500)
    assert "application/json" in error_of(call(data="{", headers={"Content-Type": "application/json"}), 400)
    wait_for(lambda: "after {'a': [1]}" in server.log and "task ran" in server.log, "the follow-ups")


def test_a_batch_makes_lists_and_a_bad_request_fails_alone(server, tmp_path):
    source = """
    class PythonPredictor:
        def __init__(self, config): pass
        def predict(self, payload, headers): return [[each, len(headers)] for each in payload]
    """
    server.load(
        "m", project(tmp_path, source, server_side_batching={"max_batch_size": 3, "batch_interval": "20s"})
    )
    with ThreadPoolExecutor(3) as pool:
        headers = {"Content-Type": "application/json"}
        one, bad, two = pool.map(lambda body: server.invoke("m", data=body, headers=headers), "1{2")
    assert (one.json(), bad.status_code, two.json()) == ([1, 2], 400, [2, 2])


def test_python_client_and_a_thread_that_dies_in_it(server, tmp_path):
    source = """
    import os, threading
    class PythonPredictor:
        def __init__(self, config, python_client): self.client = python_client
        def load_model(self, model_path): return open(model_path + "/w").read()
        def predict(self, payload):
            if payload == "die":
                threading.Timer(0.05, self.client.get_model, ["missing"]).start()
                return os.getpid()
            return self.client.get_model(*payload)
    """
    files = {"models/a/2/w": "a2", "models/a/10/w": "a10", "models/b/w": "b1"}
    server.load("m", project(tmp_path, source, files, multi_model_reloading={"dir": "models"}))
    assert [server.invoke("m", json=each).text for each in (["a"], ["a", "2"], ["b", "1"])] == [
        "a10",
        "a2",
        "b1",
    ]
    assert "a, b" in error_of(server.invoke("m", json=["c"]), 404)
    assert server.get("/predict/m").json()["model_metadata"]["a"] == {"versions": ["2", "10"]}
    pid = server.invoke("m", json="die").json()
    wait_for(lambda: [each for each in server.workers("m") if each["pid"] != pid], "a new instance")
    assert server.invoke("m", json=["b"]).text == "b1"


def test_tensorflow_client(server, tmp_path, models):
    source = """
    class TensorFlowPredictor:
        def __init__(self, tensorflow_client, config): self.client = tensorflow_client
        def predict(self, payload): return self.client.predict(*payload)
    """
    paths = [{"name": name, "path": str(models / name)} for name in ("half", "two", "lookup")]
    server.load("m", project(tmp_path, source, type="tensorflow", models={"paths": paths}))
    assert server.invoke("m", json=[[[2], [4]], "half"]).json() == {"y": [3, 4]}
    assert server.invoke("m", json=[{"a": [3], "b": 1}, "two", "1"]).json() == {"sum": [4], "diff": [2]}
    assert server.invoke("m", json=["banana", "lookup"]).json() == {"y": [1]}
    assert "lacks b" in error_of(server.invoke("m", json=[{"a": [3]}, "two"]), 400)
    assert len(server.workers("m")) == 1


def test_onnx_client_without_a_manifest(server, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negate", [x], [y])
    save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]),
        tmp_path / "m.onnx",
    )
    source = """
    class ONNXPredictor:
        def __init__(self, onnx_client, config): self.client = onnx_client
        def predict(self, payload): return self.client.predict(payload)[0]
    """
    server.load("m", write(tmp_path, {"predictor.py": source}))
    assert server.invoke("m", json=[1, 2]).json() == [[-1, -2]]
    assert "input x" in error_of(server.invoke("m", json=[1, 2, 3]), 400)


def test_a_handler_is_chosen_by_its_name_and_scaled(server, tmp_path):
    source = """
    class Handler:
        def __init__(self, config): self.config = config
        def handle_post(self): return self.config, lambda: print("called back")
    """
    handler = {"type": "python", "path": "h.py", "processes_per_replica": 2}
    apis = [{"name": name, "handler": {**handler, "config": {"is": name}}} for name in ("one", "two")]
    write(tmp_path, {"h.py": source, "cortex.yaml": yaml.dump(apis)})
    assert "one, two" in error_of(server.try_load("other", tmp_path), 400)
    server.load("two", tmp_path)
    assert server.invoke("two").json() == {"is": "two"}
    wait_for(lambda: len(server.workers("two")) == 2 and "called back" in server.log, "both instances")


@pytest.mark.parametrize(
    ("source", "fields", "status", "words"),
    [
        (MINIMAL, {"threads_per_process": 0}, 400, "predictor.threads_per_process must be"),
        (MINIMAL, {"thread": 1}, 400, "predictor.thread is not a field"),
        (
            MINIMAL,
            {"server_side_batching": {"max_batch_size": 2, "batch_interval": 1}},
            400,
            "batch_interval",
        ),
        (MINIMAL, {"multi_model_reloading": {"path": "s3://b/k"}}, 403, "--allow-url"),
        (MINIMAL, {"protobuf_path": "a.proto"}, 400, "predictor.protobuf_path"),
        (MINIMAL, {"multi_model_reloading": {"path": "."}}, 500, "load_model"),
        (MINIMAL.replace("config", "conf"), {}, 500, "parameter conf"),
        (MINIMAL.replace("pass", "1 / 0"), {}, 500, 'p.py", line 2'),
    ],
)
def test_a_bad_project_fails_the_load_with_its_cause(server, tmp_path, source, fields, status, words):
    assert words in error_of(server.try_load("m", project(tmp_path, source, **fields)), status)


def test_one_project_answers_on_predict_and_batches_in_the_engine(start_server, tmp_path, models):
    source = """
    class TensorFlowPredictor:
        def __init__(self, tensorflow_client, config): self.client = tensorflow_client
        def predict(self, payload): return self.client.predict(payload)["y"]
    """
    batching = {"max_batch_size": 4, "batch_interval": "50ms"}
    fields = {"models": {"path": str(models / "slow")}, "server_side_batching": batching}
    server = start_server(project(tmp_path, source, type="tensorflow", threads_per_process=4, **fields))
    with ThreadPoolExecutor(4) as pool:

        def burst():
            return list(pool.map(lambda path: server.post(path, json=[1]).json()[0], ["/predict", "/"] * 4))

        wait_for(lambda: burst() == [1] * 8 and server.has_merged(), "requests to share a batch")
    assert server.get("/predict").json()["model_metadata"] == {"api": {"versions": ["1"]}}
