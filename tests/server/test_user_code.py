"""User code finds the process that it was written for, and what can never answer does not load."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.test_onnx import doubler
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import wait_for

# Each has a place for what runs at the import, and one for the expression that answers.
CONVENTIONS = {
    "handle": ("handler.py", "{top}\n{kind} handle(data, context):\n return data and [{answer}]"),
    "script": ("code/inference.py", "{top}\n{kind} handler(data, context):\n return {answer}, 'text/plain'"),
    "predictor": (
        "predictor.py",
        "{top}\nclass PythonPredictor:\n {kind} predict(self, payload):\n  return {answer}",
    ),
    "workflow": ("f.py", "{top}\n{kind} f(value):\n return {answer}"),
}
WORKFLOW = "functions: {f: 'f.py:f'}\nworkflow: {out: [f, in]}"
every_convention = pytest.mark.parametrize("convention", CONVENTIONS)


def model(folder, convention, top="", answer="'ok'", kind="def"):
    file, source = CONVENTIONS[convention]
    if convention == "script":
        doubler(folder / "model.onnx")
    extra = {"workflow.yaml": WORKFLOW} if convention == "workflow" else {}
    return write_files(folder, {file: source.format(top=top, answer=answer, kind=kind), **extra})


def logged(server, name):
    return [each["message"] for each in server.get("/logs", params={"model": name}).json()["lines"]]


@every_convention
def test_arguments_logging_and_coroutines(server, tmp_path, convention):
    top = (
        "import argparse, logging\n"
        "parser = argparse.ArgumentParser(); parser.add_argument('a', nargs='?', default='default')\n"
        "found = parser.parse_args().a"
    )
    answer = f"logging.getLogger(__name__).info('{convention} was told') or found"
    server.load(convention, model(tmp_path, convention, top, answer, "async def"))
    assert server.invoke(convention, json=1).text == "default"
    wait_for(lambda: any(f"{convention} was told" in each for each in logged(server, convention)))


@pytest.mark.parametrize("convention", ["script", "workflow"])
def test_what_is_tied_to_a_thread_names_the_setting_that_helps(server, tmp_path, convention):
    top = "import asyncio, sqlite3\ndb = sqlite3.connect(':memory:')"
    model(tmp_path, convention, top, "asyncio.get_event_loop() and db.execute('select \"ok\"').fetchone()[0]")
    server.load("m", tmp_path)
    assert "threads = 1" in error_of(server.invoke("m", json=1), 500)
    server.load("one", tmp_path, threads=1)
    assert server.invoke("one", json=1).text == "ok"


@pytest.mark.parametrize(
    ("file", "source", "cause"),
    [
        ("code/inference.py", "def handler(data): pass", "handler must take (data, context)"),
        ("code/inference.py", "def output_handler(a, b, c): pass", "must take (response, context)"),
        ("code/inference.py", "def input_handler(a, b): yield a", "input_handler yields"),
        ("handler.py", "class Service:\n def handle(self): pass", "must take (data, context)"),
        ("handler.py", "import PIL2\ndef handle(data, context): pass", "requirements.txt"),
        ("f.py", "def f(a, b): pass", "gives its function 1 argument"),
    ],
)
def test_code_that_can_never_answer_does_not_load(server, tmp_path, file, source, cause):
    convention = next(name for name, each in CONVENTIONS.items() if each[0] == file)
    reply = server.try_load("m", write_files(model(tmp_path, convention), {file: source}))
    assert not reply.ok
    assert cause in reply.json()["error"]


def test_the_context_carries_attributes_for_one_request(server, tmp_path):
    script = """
        import time
        def input_handler(data, context):
            assert not hasattr(context, "mine")
            context.mine = context.accept_header = data.read().decode()
            time.sleep(0.01)
            return '{"instances": [[1, 2]]}'
        def output_handler(response, context):
            return context.mine + context.accept_header, "text/plain"
    """
    server.load("m", write_files(doubler(tmp_path / "model.onnx").parent, {"code/inference.py": script}))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda each: server.invoke("m", data=each).text, "abcdefgh")) == [
            each * 2 for each in "abcdefgh"
        ]


def test_a_failed_batch_shows_no_caller_anothers_request(server, tmp_path):
    source = """
        def handle(data, context):
            if data:
                raise ValueError([bytes(each["body"]) for each in data])
    """
    server.load("m", write_files(tmp_path, {"handler.py": source}), batch_size=4, max_batch_delay=200)
    secrets = [f"secret-{number}-" for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(lambda each: server.invoke("m", data=each).text, secrets))
    assert any("in a batch of" in each for each in texts)
    for own, text in zip(secrets, texts, strict=True):
        assert text.count("secret-") == text.count(own)


@pytest.mark.parametrize("convention", ["handle", "predictor", "workflow"])
def test_json_nests_at_most_100_levels(server, tmp_path, convention):
    server.load("m", model(tmp_path, convention))
    json = {"Content-Type": "application/json"}
    assert server.invoke("m", data="[" * 100 + "]" * 100, headers=json).text == "ok"
    assert "100 deep" in error_of(server.invoke("m", data="[" * 900 + "]" * 900, headers=json), 400)


def test_a_version_in_a_request_stays_as_typed(server, evaluating):
    for version in ("1.9", "1.10"):
        body = f'{{"model_name": "m", "url": "{evaluating}", "model_version": {version}}}'
        assert server.post("/models", data=body).ok
        assert server.post(
            "/workflows", data=f'{{"name": "w", "version": {version}, "workflow": {{"out": "in"}}}}'
        ).ok
    assert server.describe("m")["modelVersion"] == server.describe("w")["modelVersion"] == "1.10"


def test_scaling_takes_and_ignores_what_multi_model_server_does(server, evaluating):
    server.load("m", evaluating)
    for query in ("number_gpu=0", "timeout=-1", "min_worker=2&number_gpu=0&timeout=0"):
        assert server.request("PUT", f"/models/m?{query}").status_code == 202
    wait_for(lambda: len(server.workers("m")) == 2)


OLD_PREDICTOR = """
    class TensorFlowPredictor:
        def __init__(self, tensorflow_client, config):
            self.client = tensorflow_client
        def predict(self, payload):
            return self.client.predict(payload, *payload.pop("names"))["y"]
"""


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ("model_path: m, signature_key: serving_default", []),
        ("model: m", []),
        ("models: [{name: b, model_path: m}]", ["b"]),
        ("models: {paths: [{name: b, model_path: m}]}", ["b"]),
    ],
)
def test_cortex_projects_from_before_0_25(server, models, tmp_path, fields, names):
    (tmp_path / "m").symlink_to(models / "half")
    manifest = f"- {{name: a, kind: SyncAPI, predictor: {{type: tensorflow, path: p.py, {fields}}}}}"
    server.load("m", write_files(tmp_path, {"cortex.yaml": manifest, "p.py": OLD_PREDICTOR}))
    assert server.invoke("m", json={"x": [2], "names": names}).json() == [3]


@pytest.mark.parametrize("kind", ["AsyncAPI", "TaskAPI", "TrafficSplitter"])
def test_cortexs_other_kinds_are_refused_by_name(server, tmp_path, kind):
    write_files(tmp_path, {"cortex.yaml": f"- {{name: a, kind: {kind}}}"})
    assert f"{kind}, which is not supported" in error_of(server.try_load("m", tmp_path), 400)
