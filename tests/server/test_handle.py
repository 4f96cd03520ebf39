"""multi-model-server's handlers, on a real server."""

import json
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from mms.loading.detection.manifest import FILE, declared_name
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import ROOT, wait_for

JSON = {"Content-Type": "application/json"}
ECHO = "def handle(data, context):\n    return data and [repr(each) for each in data]"
# Runs the expression in each request, so that one load serves many cases.
EVALUATE = """
import threading
from mms.metrics.dimension import Dimension
from mms.service import PredictionException

meeting = threading.Barrier(2, timeout=20)

def fail(error):
    raise error

class Service:
    def initialize(self, context):
        self.context = context

    def handle(self, data, _):
        names = {**globals(), "context": self.context, "data": data}
        results = [eval(each["body"], {**names, "i": i}) for i, each in enumerate(data)]
        return results if results != ["nothing"] else None
"""


def says(word):
    return f"def handle(data, context):\n    return [{word!r}]"


def manifest(**model):
    return json.dumps({"runtime": "python", "model": {"modelName": "own", "handler": "service", **model}})


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run(server, expression, **headers):
    return server.invoke("m", data=expression, headers={"Content-Type": "text/plain", **headers})


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def test_an_archive_of_model_archiver_serves_without_tensorflow(server, tmp_path):
    service = """
import helper, vendored

def serve(data, context):
    name = context.manifest["model"]["modelName"]
    return data and [[name, helper.WORD, vendored.WORD, open("weights.txt").read()]]
"""
    files = {
        "service.py": service,
        "helper.py": "WORD = 1",
        "lib/vendored.py": "WORD = 2",
        "weights.txt": "3",
    }
    archiver = Path(sys.executable).with_name("model-archiver")
    flags = ["--model-name", "own", "--handler", "service:serve", "--export-path", tmp_path]
    subprocess.run([archiver, *flags, "--model-path", write(tmp_path / "source", files)], check=True)

    assert declared_name(tmp_path / "own.mar") == "own"
    server.load("m", tmp_path / "own.mar")
    assert server.invoke("m").json() == ["own", 1, 2, "3"]
    mapped = [each.path for each in psutil.Process(server.workers("m")[0]["pid"]).memory_maps()]
    assert mapped
    assert not [each for each in mapped if "libtensorflow" in each or "/numpy/" in each]


def test_declared_name_never_raises(tmp_path):
    assert declared_name(write(tmp_path / "good", {FILE: manifest()})) == "own"
    with zipfile.ZipFile(tmp_path / "large.mar", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(FILE, manifest() + " " * 2**21)
    write(tmp_path, {"text.mar": "no zip", f"list/{FILE}": "[]", f"path/{FILE}": manifest(modelName="../x")})
    for name in ("large.mar", "text.mar", "list", "path", "absent", "\0"):
        assert declared_name(tmp_path / name) is None


@pytest.mark.parametrize("decode", [True, False])
def test_bodies(server, tmp_path, decode):
    server.load("m", write(tmp_path, {"anything.py": ECHO}), decode_input_request=decode)

    def seen(**options):
        return eval(server.invoke("m", **options).text)

    assert seen(json=[2**70]) == {"body": [2**70] if decode else b"[1180591620717411303424]"}
    text = seen(data="é".encode(), headers={"Content-Type": "text/csv"})
    assert text == {"body": "é" if decode else "é".encode()}
    assert server.invoke("m", data=b"\xff").text == r"{'body': bytearray(b'\xff')}"
    assert seen(data={"data": "[{'a': 1}]"}, params="k=1&k=2") == {"data": b"[{'a': 1}]", "k": b"2"}
    files = {"doc": ("d", "[1]", "application/json"), "image": ("i", b"\xff")}
    expected = {"field": b"1", "doc": [1] if decode else b"[1]", "image": b"\xff"}
    assert seen(data={"field": "1"}, files=files) == expected
    assert server.invoke("m", data="{", headers=JSON).status_code == (400 if decode else 200)


def test_context_responses_and_failures(server, tmp_path):
    server.load("m", write(tmp_path, {"model_handler.py": EVALUATE}))
    properties = run(server, "context.system_properties").json()
    assert (properties["model_dir"], properties["batch_size"]) == (str(tmp_path), 1)
    assert run(server, "[context.model_name, context.manifest]").json() == ["m", None]
    assert run(server, "context.get_request_header(0, 'X-Colour')", **{"x-colour": "red"}).text == "red"
    assert run(server, "context.get_request_header(0, 'body')").json() == {"content-type": "text/plain"}
    reply = run(server, "context.get_request_id()")
    assert reply.text == reply.headers["x-request-id"] != run(server, "context.get_request_id()").text

    reply = run(
        server,
        "context.set_response_status(201) or context.set_response_content_type(0, 'image/png') or "
        "context.set_response_header(0, 'X-A', 1) or "
        "context.set_response_header(0, 'Content-Length', 1) or b'abc'",
    )
    assert (reply.status_code, reply.content) == (201, b"abc")
    assert (reply.headers["Content-Type"], reply.headers["X-A"]) == ("image/png", "1")

    for expression, status, cause in [
        ("fail(PredictionException('too blurred', 422))", 422, "too blurred"),
        ("fail(MemoryError())", 507, "MemoryError"),
        ("1 / 0", 503, "ZeroDivisionError"),
        ("'nothing'", 503, "a list of 1"),
        ("object()", 503, "cannot be written as JSON"),
        (r"context.set_response_header(0, 'X-A', 'a\r\nb')", 503, "X-A"),
        ("context.set_response_header(0, 'X A', 'a')", 503, "not a valid name"),
    ]:
        assert cause in error_of(run(server, expression), status)

    run(server, "context.metrics.add_time('Warm time', 7, 0, 'ms', [Dimension('Stage', 'pre')])")
    wait_for(lambda: "Warm time=7.0 ms Stage=pre" in server.log, "the metric")


def test_a_bad_request_spares_its_batch(server, tmp_path):
    server.load("m", write(tmp_path, {"handler.py": EVALUATE}), batch_size=3, max_batch_delay=20_000)
    first, bad, second = together(
        lambda: run(server, "context.set_response_status(201, idx=i) or len(data)"),
        lambda: server.invoke("m", data="{", headers=JSON),
        lambda: run(server, "context.get_request_header(i, 'who')", who="second"),
    )
    assert (first.status_code, first.text, second.status_code, second.text) == (201, "2", 200, "second")
    assert "not valid JSON" in error_of(bad, 400)


def test_each_thread_sees_its_own_request(server, tmp_path):
    server.load("m", write(tmp_path, {"handler.py": EVALUATE}), threads=2)
    expression = "[meeting.wait(), context.get_request_header(0, 'who'), meeting.wait()][1]"
    replies = together(lambda: run(server, expression, who="a"), lambda: run(server, expression, who="b"))
    assert [each.text for each in replies] == ["a", "b"]


def test_failed_loads_say_why(server, tmp_path):
    broken = (
        "class A:\n    def initialize(self, context): raise {}\n    def handle(self, data, context): pass"
    )
    cases = [
        ({"handler.py": broken.format("KeyError('weights')")}, 500, "line 2, in initialize"),
        ({"handler.py": broken.format("MemoryError")}, 507, "out of memory"),
        ({"handler.py": "def handle(:"}, 500, "SyntaxError"),
        ({"handler.py": "x = 1"}, 400, "must define the function handle"),
        ({"a.py": ECHO, "b.py": ECHO}, 400, "a.py, b.py"),
        ({FILE: manifest()}, 400, "service is neither a file"),
        ({FILE: "{"}, 400, "cannot be read"),
        ({FILE: "{}"}, 400, "runtime is missing"),
        ({FILE: manifest(modelName=3)}, 400, "model.modelName"),
        ({FILE: manifest(modelVersion="a b")}, 400, "model.modelVersion"),
        ({FILE: manifest(handler=None)}, 400, "model.handler"),
        ({"MANIFEST.json": '{"Model": {}}'}, 400, "0.4"),
    ]
    for number, (files, status, cause) in enumerate(cases):
        assert cause in error_of(server.try_load("m", write(tmp_path / str(number), files)), status)


def test_which_handler_wins(start_server, models, tmp_path):
    default = write(
        tmp_path / "shared", {"default.py": "from near import handle", "near.py": says("default")}
    )
    server = start_server("--multi-model", "--handler", default / "default.py:handle")
    files = {FILE: manifest(), "service.py": says("manifest"), "other.py": says("request")}
    server.load("manifest", write(tmp_path / "archive", files))
    server.load("request", tmp_path / "archive", handler="other")
    server.load("default", write(tmp_path / "bare", {"weights.bin": ""}))
    for name in ("manifest", "request", "default"):
        assert server.invoke(name).text == name
    server.load("tensors", models / "conv")
    assert server.workers("tensors")[0]["restPort"]


def example(name, tmp_path):
    # Without requirements.txt, so that no test asks a package index.
    ignore = shutil.ignore_patterns("requirements.txt")
    return shutil.copytree(ROOT / "handlers" / name, tmp_path / name, ignore=ignore)


def train(folder, script):
    """In a process of its own, which keeps the library's threads out of this one. Gives what it prints."""
    return json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=folder))


@pytest.mark.heavy
def test_the_scikit_learn_example(server, tmp_path):
    folder = example("sklearn_classifier", tmp_path)
    script = """
import joblib, sklearn.datasets, sklearn.tree
rows, labels = sklearn.datasets.load_iris(return_X_y=True)
joblib.dump(sklearn.tree.DecisionTreeClassifier(random_state=0).fit(rows, labels), "model.joblib")
print(rows[::50].tolist())
"""
    rows = train(folder, script)
    server.load("m", folder)
    assert server.predict("m", rows) == [0, 1, 2]
    csv = server.invoke("m", data=",".join(map(str, rows[2])), headers={"Content-Type": "text/csv"})
    assert csv.json() == {"predictions": [2]}
    assert "4 numbers" in error_of(server.invoke("m", json={"instances": [[1]]}), 400)


def test_the_pytorch_example(server, tmp_path):
    pytest.importorskip("torch")
    folder = example("pytorch_batching", tmp_path)
    script = """
import handler, torch
torch.manual_seed(0)
network, rows = handler.build_network(), torch.randn(3, 4)
torch.save(network.state_dict(), "model.pt")
print([rows.tolist(), network(rows).softmax(1).tolist()])
"""
    rows, expected = train(folder, script)
    server.load("m", folder, batch_size=3, max_batch_delay=20_000)
    one, bad, two = together(
        lambda: server.predict("m", rows[:1]),
        lambda: server.invoke("m", json={"instances": [[1]]}),
        lambda: server.predict("m", rows[1:]),
    )
    assert one + two == [pytest.approx(each, abs=1e-4) for each in expected]
    assert "4 numbers" in error_of(bad, 400)


def test_a_handler_that_yields_is_initialised_and_streams(server, tmp_path):
    code = """
        def handle(data, context):
            global greeting
            if data is None:
                greeting = "hello "
                return
            context.set_response_content_type(0, "text/event-stream")
            yield greeting
            yield context.get_request_header(0, "x-name")
    """
    folder = write_files(tmp_path, {"handler.py": code})
    server.load("m", folder)
    reply = server.invoke("m", headers={"X-Name": "you"}, stream=True)
    assert (reply.headers["Content-Type"], list(reply.iter_content(None))) == (
        "text/event-stream",
        [b"hello ", b"you"],
    )
    assert "list of generators" in error_of(server.try_load("batched", folder, batch_size=2), 400)


def test_only_files_of_weights_need_memory_and_a_setting_overrides_their_size(server, evaluating):
    for name in ("train.bin", "model.pt"):
        with (evaluating / name).open("wb") as file:
            file.truncate(2**40)
        assert server.try_load(name, evaluating).status_code == (507 if name == "model.pt" else 200)
    server.load("mapped", evaluating, weights_mb=0)


def test_equal_request_ids_are_told_apart_in_a_batch(server, tmp_path, pool):
    source = """
        def handle(data, context):
            by_id = {context.request_ids[place]: each["body"] for place, each in enumerate(data or ())}
            return data and [by_id[each] for each in context.request_ids.values()]
    """
    server.load("twins", write_files(tmp_path, {"handler.py": source}), batch_size=2, max_batch_delay=20000)
    replies = pool.map(
        lambda each: server.invoke("twins", json=each, headers={"X-Request-Id": "1"}).text, "ab"
    )
    assert list(replies) == ["a", "b"]
