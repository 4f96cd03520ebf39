"""Every convention of the catalog reads text and sends results alike."""

import json

import pytest

from mms import catalog
from tests.released.models import save_adder
from tests.support.packing import write_files
from tests.support.server import error_of

# In each convention, the request's text is evaluated and its value is the result.
RUN = """
import pathlib, time
def chunks(folder):
    yield "first"
    while not (pathlib.Path(folder) / "go").exists():
        time.sleep(0.01)
    yield b" last"
class Attributes(dict):
    __getattr__ = dict.get
def refusal():
    from starlette.responses import JSONResponse
    return JSONResponse({"error": "not for you"}, 403)
def broken():
    raise ValueError("no chunk")
    yield
"""
FILES = {
    catalog.MMS_HANDLE.name: {
        "handler.py": RUN
        + "def handle(data, context):\n"
        + "    return data and context.get_all_request_header(0) and [eval(data[0]['body'])]"
    },
    catalog.TORCHSERVE.name: {
        "handler.py": RUN + "handle = lambda data, context: data and [eval(data[0]['body'])]",
        "MAR-INF/MANIFEST.json": json.dumps(
            {"runtime": "python", "createdOn": "now", "model": {"modelName": "m", "handler": "handler.py"}}
        ),
    },
    catalog.MODEL_FN.name: {
        "code/inference.py": RUN
        + "model_fn = str\ntransform_fn = lambda model, body, *_: (eval(body), 'text/plain')"
    },
    catalog.CORTEX.name: {
        "predictor.py": RUN + "class PythonPredictor:\n    predict = lambda self, payload: eval(payload)"
    },
    catalog.WORKFLOW.name: {
        "steps.py": RUN + "run = lambda text: eval(text)",
        "workflow.json": json.dumps(
            {"functions": {"run": "steps.py:run"}, "workflow": {"out": ["run", "in"]}}
        ),
    },
    catalog.SAGEMAKER_TF.name: {
        "code/inference.py": RUN + "handler = lambda data, context: (eval(data.read()), 'text/plain')"
    },
}


# These get the body's bytes, and choose the reply's type.
SCRIPTS = (catalog.SAGEMAKER_TF.name, catalog.MODEL_FN.name)


# A DJL handler must return an Output, so tests/server/test_djl.py has its results.
@pytest.fixture(
    scope="module",
    params=[row.name for row in catalog.CONVENTIONS.values() if row.module and row != catalog.DJL],
)
def convention(request, _shared_server, tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("contract"), FILES[request.param])
    if request.param == catalog.SAGEMAKER_TF.name:
        save_adder(folder / "1/saved_model.pb", 1)
    _shared_server.load(request.param, folder)
    return request.param


@pytest.fixture
def send(_shared_server, convention):
    def send(body, content_type="text/plain", **options):
        return _shared_server.invoke(convention, data=body, headers={"Content-Type": content_type}, **options)

    return send


@pytest.fixture
def send_text(send, convention):
    if convention in SCRIPTS:
        pytest.skip("an inference.py gets the body's bytes")
    return send


@pytest.mark.parametrize(
    ("result", "body", "content_type"),
    [
        ("'caf\\xe9'", "café".encode(), "text/plain; charset=utf-8"),
        ("b'\\xff'", b"\xff", "application/octet-stream"),
        ("{'a': [1, None]}", b'{"a": [1, null]}', "application/json"),
        ("Attributes(a=1)", b'{"a": 1}', "application/json"),
    ],
)
def test_text_bytes_and_values_are_sent(send, convention, result, body, content_type):
    reply = send(result)
    chosen = "text/plain" if convention in SCRIPTS else content_type
    assert (reply.status_code, reply.headers["Content-Type"], reply.content) == (200, chosen, body)


def test_a_starlette_response_keeps_its_status(send):
    reply = send("refusal()")
    assert (reply.status_code, "not for you" in reply.text) == (403, True)


def test_a_generator_streams(send, tmp_path):
    chunks = send(f"chunks({str(tmp_path)!r})", stream=True).iter_content(None)
    assert next(chunks) == b"first"
    (tmp_path / "go").touch()
    assert list(chunks) == [b" last"]


def test_a_generator_that_fails_before_its_first_chunk_gets_an_error(send):
    reply = send("broken()")
    assert reply.status_code in (500, 503)
    assert "ValueError: no chunk" in reply.json()["error"]


def test_a_result_that_cannot_be_sent_is_named(send):
    reply = send("object()")
    assert reply.status_code in (500, 503)
    assert "cannot be written as JSON" in reply.json()["error"]


@pytest.mark.parametrize(
    ("encoding", "declared"),
    [
        ("utf-8", ""),
        ("utf-8-sig", ""),
        ("utf-16", ""),
        ("utf-16", "; charset=utf-8"),
        ("cp1252", "; charset=windows-1252"),
    ],
)
def test_a_byte_order_mark_or_a_charset_is_honoured(send_text, encoding, declared):
    assert send_text("'café €'".encode(encoding), f"text/plain{declared}").content == "café €".encode()


def test_json_in_utf_16_is_read(send_text):
    assert send_text(json.dumps("'é'", ensure_ascii=False).encode("utf-16"), "application/json").text == "é"


def test_undecodable_text_gets_an_error_that_names_the_encoding(send_text, convention):
    if convention == catalog.TORCHSERVE.name:
        pytest.skip("TorchServe gives its handlers the bytes")
    assert "not valid UTF-8" in error_of(send_text("'café'".encode("cp1252")), 400)


@pytest.mark.parametrize("charset", ["utf8mb4", "us-ascii"])
def test_json_under_a_label_of_no_other_encoding_is_utf_8(send_text, charset):
    assert send_text("\"'é'\"".encode(), f"application/json; charset={charset}").text == "é"
