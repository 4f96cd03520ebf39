"""What users' code is given for each payload, and what becomes of its results and exceptions."""

import shutil

import pytest

from tests.released.payloads import ATTRIBUTES, BYTES, CSV, FORM, JSON, LINES, NPY, TEXT, multipart, npy, send
from tests.released.records import check_replies, summary
from tests.support.packing import write_files

ONE = (JSON, '{"instances": [1, 2.5]}')
PAYLOADS = {
    "rows": ONE,
    "columns": (JSON, '{"inputs": [1, 2.5]}'),
    "bare JSON": (JSON, "[1, 2.5]"),
    "NaN": (JSON, '{"instances": [NaN]}'),
    "wrong type": (JSON, '{"instances": ["a"]}'),
    "broken JSON": (JSON, "{"),
    "no content type": (None, ONE[1]),
    "JSON lines": (LINES, "1\n2.5\n"),
    "CSV": (CSV, "1\n2.5\n"),
    "CSV with a header": (CSV, "x\n1\n"),
    "text": (TEXT, "héllo"),
    "text that is not UTF-8": (TEXT, b"\xff"),
    "bytes": (BYTES, b"\xff\0"),
    "npy": npy([1, 2.5]),
    "form": (FORM, "x=1&x=2.5"),
    "form with a file": multipart(x=(JSON, b"[1, 2.5]")),
    "empty": (JSON, ""),
}
# Each is evaluated by the model's code, as its result.
RESULTS = [
    "'téxt'",
    "b'\\xff'",
    "{'a': [1, 2.5, None, True]}",
    "[1, 'a']",
    "7",
    "None",
    "float('nan')",
    "np.float32([[1.5, 2]])",
    "{'a': np.int64(1)}",
    "object",
    "fail(ValueError('bad value'))",
    "fail(PredictionException('no such thing', 404))",
    "fail(MemoryError())",
]
PRELUDE = """
import json, falcon, numpy as np
from mms.service import PredictionException

def fail(error):
    raise error

def evaluate(text, **names):
    return eval(text, globals() | names)
"""
INPUT_HANDLER = """
def input_handler(data, context):
    body = data.read()
    if context.request_content_type == "text/x-python":
        return evaluate(body)
    if context.request_content_type == "text/plain":
        return json.dumps({"instances": [len(body)]})
    return body
"""
OUTPUT_HANDLER = """
def output_handler(response, context):
    seen = [response.status_code, response.headers["Content-Type"], response.json(), context.accept_header]
    return json.dumps(seen), "application/x-seen+json"
"""
# An ONNX model has no REST port, so there the script only shows what it was given.
HANDLER = """
import os, requests

def handler(data, context):
    body = data.read()
    if context.request_content_type == "text/x-python":
        return evaluate(body, context=context)
    if not os.path.exists("1/saved_model.pb"):
        return repr(body[:30]), "text/plain"
    reply = requests.post(context.rest_uri, data=body)
    return json.dumps([reply.status_code, reply.json()]), "application/json"
"""
HANDLE = """
def handle(data, context):
    if data is None:
        return None
    if context.get_request_header(0, "Content-Type") == "text/x-python":
        return [evaluate(data[0]["body"], context=context, data=data)]
    return [repr({key: value[:6] if value[:1] == b"\\x93" else value for key, value in data[0].items()})
            if isinstance(data[0].get("body"), bytearray) else repr(data[0])]
"""
PREDICTOR = """
from starlette.responses import JSONResponse, Response

class {name}:
    def __init__(self, config{client}):
        self.config, self.client = config, locals().get("{kind}_client")

    def predict(self, payload, query_params, headers):
        if headers.get("content-type") == "text/x-python":
            return evaluate(payload, self=self, query_params=query_params, headers=headers)
        if hasattr(payload, "multi_items"):
            return repr([(key, getattr(each, "filename", each)) for key, each in payload.multi_items()])
        return repr(payload[:6] if isinstance(payload, bytes) else payload)
"""
STEPS = """
def show(value):
    if isinstance(value, str) and value.startswith("="):
        return evaluate(value[1:])
    return repr(value[:6] if isinstance(value, bytes) else value)

def pair(*values):
    return values
"""
CONTEXT = (
    "json.dumps({name: getattr(context, name) for name in ('model_name', 'model_version', 'method', "
    "'custom_attributes', 'request_content_type', 'accept_header', 'timeout')}), 'application/json'"
)


@pytest.fixture
def load(multi, new_folder, saved):
    """Loads files, on top of a saved model if one is named, as the model `code` for one test."""

    def run(files, model=None, **settings):
        folder = new_folder() / "code"
        if model:
            shutil.copytree(saved / model, folder)
        texts = {name: PRELUDE + text if name.endswith(".py") else text for name, text in files.items()}
        multi.load("code", write_files(folder, texts), **settings)

    yield run
    multi.unload("code")


def replies_of(server, expressions=(), payloads=PAYLOADS, path="/models/code/invoke"):
    cases = payloads | {f"= {each}": ("text/x-python", each) for each in expressions}
    replies = {case: summary(send(server, path, payload)) for case, payload in cases.items()}
    for accept in (CSV, NPY):
        replies[f"rows -> {accept}"] = summary(send(server, path, ONE, {"Accept": accept}))
    for each in ("tfs-model-version=1", "tfs-model-version=3", "tfs-method=classify"):
        replies[f"rows with {each}"] = summary(send(server, path, ONE, {ATTRIBUTES: each}))
    replies["TF Serving's route"] = summary(send(server, "/v1/models/code:predict", ONE))
    return replies


TO_THE_MODEL = ["'[1, 2]'", "b'{\"inputs\": [1]}'", "{'instances': [1]}", "np.float32([1, 2])", "None"]
SCRIPTS = {
    "input_handler": (INPUT_HANDLER, [*TO_THE_MODEL, *RESULTS[-3:]]),
    "output_handler": (OUTPUT_HANDLER, []),
    "both_handlers": (INPUT_HANDLER + OUTPUT_HANDLER, RESULTS[-3:]),
    # The half-handlers are there to be ignored.
    "handler": (
        INPUT_HANDLER + OUTPUT_HANDLER + HANDLER,
        [
            *(f"{each}, 'application/x-own'" for each in RESULTS),
            "'text', None",
            "'only a body'",
            "fail(falcon.HTTPError(429, description='slow down'))",
            "str(context.content_length), 'text/plain'",
            CONTEXT,
        ],
    ),
}


@pytest.mark.parametrize("model", ["tf", "onnx"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_inference_scripts(multi, load, script, model):
    text, expressions = SCRIPTS[script]
    load({"code/inference.py": text}, f"{model}/versions")
    if (script, model) == ("handler", "tf"):
        expressions = [*expressions, "context.rest_uri, 'text/plain'"]
    like = None if model == "tf" else f"{script}_tf"
    check_replies(f"{script}_{model}", replies_of(multi, expressions), like=like, exact=True)


def test_an_inference_script_before_a_child_engine(empty, saved, new_folder):
    text, expressions = SCRIPTS["both_handlers"]
    folder = shutil.copytree(saved / "tf/versions", new_folder() / "code")
    empty.load("code", write_files(folder, {"code/inference.py": PRELUDE + text}))
    check_replies("both_handlers_child", replies_of(empty, expressions), like="both_handlers_tf", exact=True)


@pytest.mark.parametrize("decodes", [True, False])
def test_handle(multi, load, decodes):
    load({"handler.py": HANDLE}, decode_input_request=decodes)
    of_the_context = [
        "context.set_response_status(201) or context.set_response_content_type(0, 'text/html') or 'a'",
        "[context.model_name, context.manifest, context.get_request_header(0, 'content-TYPE')]",
        "[context.system_properties[key] for key in ('model_dir', 'gpu_id', 'batch_size', 'server_name')]",
    ]
    replies = replies_of(multi, RESULTS + of_the_context if decodes else ())
    for path in ("/models/code/invoke?k=v", "/predictions/code?k=v"):
        replies[path] = summary(send(multi, path, ONE))
    check_replies("handle" if decodes else "handle_undecoded", replies, exact=True)


def test_a_python_predictor(multi, load):
    manifest = "- {name: code, predictor: {type: python, path: p.py, config: {a: [1]}, env: {OWN: true}}}"
    load(
        {"cortex.yaml": manifest, "p.py": PREDICTOR.format(name="PythonPredictor", client="", kind="python")}
    )
    own = [
        "Response('<p>', 201, media_type='text/html')",
        "JSONResponse({'a': 1}, 418)",
        "[self.config, __import__('os').environ['OWN']]",
    ]
    replies = replies_of(multi, RESULTS + own)
    replies["query"] = summary(
        send(multi, "/predict/code?k=1&k=2", ("text/x-python", "query_params.getlist('k')"))
    )
    check_replies("cortex_python", replies, exact=True)


@pytest.mark.parametrize(
    ("name", "kind", "model"),
    [("TensorFlowPredictor", "tensorflow", "tf"), ("ONNXPredictor", "onnx", "onnx")],
)
def test_a_predictor_with_a_client(multi, load, name, kind, model):
    load(
        {"predictor.py": PREDICTOR.format(name=name, client=f", {kind}_client", kind=kind)},
        f"{model}/versions",
    )
    arguments = ["{'x': [1, 2.5]}", "[1, 2.5]", "np.float32([1])", "{'z': [1]}", "{'x': ['a']}"]
    arguments += [f"{{'x': [1]}}, {each}" for each in ("model_version='1'", "model_version='3'", "'absent'")]
    calls = [f"repr(self.client.predict({each}))" for each in arguments]
    check_replies(f"cortex_{kind}", replies_of(multi, calls, payloads={}), exact=True)


WORKFLOWS = {
    "chain": "workflow: {first: [tf-versions, in], out: [onnx-versions, first]}",
    "function": "functions: {show: 'steps.py:show'}\nworkflow: {out: [show, in]}",
    "fan": (
        "functions: {pair: 'steps.py:pair'}\nworkflow: {out: [pair, [id, in], "
        "[functionsApply, [tf-vector, onnx-versions], in], "
        "[ensemble, [functionsApply, [tf-vector, tf-versions], in]]]}"
    ),
    "ensemble": "ensemble: {method: mean, members: [tf-vector, onnx-versions]}",
}


@pytest.mark.parametrize("shape", WORKFLOWS)
def test_workflows(multi, load, shape):
    load({"workflow.yaml": f"name: code\n{WORKFLOWS[shape]}", "steps.py": STEPS})
    payloads = {
        "chain": PAYLOADS,
        "function": PAYLOADS | {f"= {each}": (TEXT, f"={each}") for each in RESULTS},
    }.get(shape, {case: PAYLOADS[case] for case in ("rows", "CSV")})
    check_replies(f"workflow_{shape}", replies_of(multi, payloads=payloads), exact=shape != "ensemble")
