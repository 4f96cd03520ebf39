"""Scripts with `model_fn`. tests/libraries has the defaults of the heavy frameworks."""

import io
import shutil
import subprocess

import joblib
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tests.released.models import save_adder
from tests.support.packing import pack_tar, write_files
from tests.support.server import error_of
from tests.support.system import MMS, ROOT

CSV, NPY = {"Content-Type": "text/csv; charset=utf-8"}, "application/x-npy"
ROWS = np.array([[0, 1], [5, 2], [1, 1], [6, 0]], np.float32)
STEPS = """
    from sagemaker_containers.beta.framework import content_types, encoders, env, modules, transformer, worker
    from sagemaker_inference import decoder, encoder, errors
    calls = []
    def pre_model_fn(model_dir): calls.append("before")
    def model_fn(model_dir, context=None): return context.model_name
    def model_warmup_fn(model_dir, model): calls.append(model)
    def input_fn(body, content_type): return body, content_type
    def predict_fn(data, model, context): return eval(context.get_request_header(0, "X-Do"))
    def output_fn(prediction, accept, times=1): return [prediction][times - 1]
    def fail(error): raise error
"""


def script(folder, source):
    return write_files(folder, {"code/inference.py": source})


def test_the_example_with_the_default_input_and_output(server, tmp_path):
    folder = shutil.copytree(ROOT / "handlers/model_fn_script", tmp_path / "m")
    joblib.dump(model := LogisticRegression().fit(ROWS, [0, 1, 0, 1]), folder / "model.joblib")
    server.load("m", archive := pack_tar(folder, tmp_path / "model.tar.gz"))
    assert "sklearn" in server.workers("m")[0]["start"]
    expected = model.predict_proba(ROWS)
    np.testing.assert_allclose(server.invoke("m", json=ROWS.tolist()).json(), expected)
    one_row = server.invoke("m", data="0,1", headers=CSV | {"Accept": "image/png, text/csv"})
    np.testing.assert_allclose(np.loadtxt(io.StringIO(one_row.text), delimiter=","), expected[0], rtol=1e-6)
    np.save(body := io.BytesIO(), ROWS)
    reply = server.invoke("m", data=body.getvalue(), headers={"Content-Type": NPY, "Accept": NPY})
    np.testing.assert_allclose(np.load(io.BytesIO(reply.content)), expected)

    np.save(body := io.BytesIO(), np.array([{}]))
    assert "never loaded" in error_of(
        server.invoke("m", data=body.getvalue(), headers={"Content-Type": NPY}), 400
    )
    assert "Define input_fn" in error_of(server.invoke("m", headers={"Content-Type": "image/png"}), 415)
    assert "define output_fn" in error_of(server.invoke("m", json=[[1, 2]], headers={"Accept": "a/b"}), 406)
    assert "line 1, column 2" in error_of(server.invoke("m", data="1,x", headers=CSV), 400)
    assert "code/inference.py (model_fn)" in subprocess.check_output([MMS, "check", archive], text=True)


def test_each_step_with_the_context_and_the_toolkits(server, tmp_path):
    server.load("m", script(tmp_path, STEPS))

    def do(expression, data=b"1,2", **headers):
        reply = server.invoke("m", data=data, headers=CSV | {"X-Do": expression, **headers})
        return reply.status_code, reply.headers["Content-Type"], reply.text.strip()

    json = "application/json"
    assert do("[calls, data]") == (200, json, '[["before", "m"], ["1,2", "text/csv"]]')
    assert do("repr(data)", **{"Content-Type": "a/b; c=d", "Accept": "x/y"}) == (
        200,
        "x/y",
        "(b'1,2', 'a/b; c=d')",
    )
    assert do("encoder.encode(decoder.decode(*data), 'text/csv'), 'text/csv'") == (200, "text/csv", "1\n2")
    assert do("worker.Response('x', mimetype='a/b', status=201)") == (201, "a/b", "x")
    assert do("fail(errors.GenericInferenceToolkitError(409, 'taken'))") == (409, json, '{"error":"taken"}')
    assert do("fail(errors.UnsupportedFormatError('a/b'))")[0] == 415
    assert do("1 / 0")[0] == 500


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("model_fn = transform_fn = input_fn = lambda *_: 1", "cannot also define input_fn"),
        ("def model_fn(): pass", "model_fn must take (model_dir)"),
        ("def model_fn(folder): pass", "returned a NoneType"),
        ("def input_fn(a, b): pass", "must define model_fn"),
    ],
)
def test_a_wrong_script_is_refused(server, tmp_path, source, cause):
    assert cause in error_of(server.try_load("m", script(tmp_path, source)), 400)


def test_the_functions_tell_it_from_a_tensorflow_script_and_a_handler(server, tmp_path):
    own = "from math import *\nimport logging\nhandler = logging.StreamHandler()\n"
    own += "model_fn = str\ntransform_fn = lambda *_: 'own'\n"
    sources = {"own": own, "tensorflow": own + "handler = lambda data, context: ('tensorflow', 'text/plain')"}
    for name, source in sources.items():
        save_adder(tmp_path / name / "1/model.onnx", 1)
        script(tmp_path / name, source)
    write_files(
        script(tmp_path / "handle", own), {"handler.py": "handle = lambda data, _: data and ['handle']"}
    )
    for name in (*sources, "handle"):
        server.load(name, tmp_path / name)
        assert server.invoke(name, json=1).text == name


def test_the_sdks_variables_bring_the_script_from_a_bucket(start_server, bucket, tmp_path):
    source = "import os\nmodel_fn = os.listdir\ntransform_fn = lambda files, *_: files[0]"
    archive = pack_tar(write_files(tmp_path / "source", {"train.py": source}), tmp_path / "source.tar.gz")
    bucket.put({"sourcedir.tar.gz": archive.read_bytes()})
    variables = {
        "SAGEMAKER_PROGRAM": "train.py",
        "SAGEMAKER_SUBMIT_DIRECTORY": f"s3://{bucket.name}/sourcedir.tar.gz",
        "SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT": "text/csv",
        "SAGEMAKER_MODEL_SERVER_WORKERS": "2",
    }
    save_adder(tmp_path / "model/weights.onnx", 1)
    server = start_server(tmp_path / "model", env=variables)
    reply = server.post("/invocations", json=1)
    assert (reply.text, reply.headers["Content-Type"], len(server.workers("model"))) == (
        "weights.onnx",
        "text/csv",
        2,
    )


def test_generated_tokens_stay_text(server, tmp_path):
    server.load(
        "m", script(tmp_path, "model_fn = str\ntransform_fn = lambda *_: iter(['It', ' 42', ' true'])")
    )
    assert server.post("/v2/models/m/generate", json={}).json()["text_output"] == "It 42 true"


@pytest.mark.parametrize("rows", [[[16777217, 20240101]], [[1e39, 1]], [["a", 1, True]]])
def test_the_default_input_changes_no_value(server, tmp_path, rows):
    server.load("m", script(tmp_path, "def model_fn(folder): return lambda rows: rows"))
    assert server.invoke("m", json=rows).json() == rows
