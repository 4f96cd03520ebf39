"""A model that could never answer fails its load, and one that simply can is served."""

import shutil

import pytest

from tests.server.test_onnx import save
from tests.support.packing import with_script, write_files
from tests.support.server import error_of
from tests.support.system import wait_for

CSV = {"Content-Type": "text/csv"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("callback", "tf.py_function"),
        ("rare_callback", "tf.py_function"),
        ("unset_table", "Table not initialized"),
        ("no_signature", "it has no signature"),
    ],
)
def test_the_load_fails_with_the_cause(server, oddities, name, cause):
    assert cause in error_of(server.try_load("m", oddities / name), 500)


def test_a_script_that_answers_by_itself_still_loads(server, oddities, tmp_path):
    script = "def handler(data, context): return 'mine', 'text/plain'"
    server.load("own", with_script(oddities / "callback", tmp_path / "own", script))
    assert server.invoke("own", json=1).text == "mine"


def test_it_never_displaces_a_working_version(start_server, models, oddities, tmp_path):
    shutil.copytree(models / "half", tmp_path / "m")
    server = start_server("--store", tmp_path, "--store-poll", 0.1, "--http-workers", 1)
    assert server.predict("m", [2]) == [3]
    shutil.copytree(oddities / "callback/1", tmp_path / ".new").rename(tmp_path / "m/2")
    wait_for(lambda: "py_function" in server.describe("m").get("error", ""))
    assert server.predict("m", [2]) == [3]
    server.unload("m")
    assert server.predict("m", [2]) == [3]


def test_tflite_is_refused_by_name(server, tmp_path):
    assert (
        "TFLite model, which is not"
        in server.try_load("m", write_files(tmp_path, {"1/model.tflite": ""})).text
    )


def test_the_only_signature_is_the_default_on_the_invoke_routes(server, oddities):
    server.load("m", oddities / "only_predict")
    assert server.predict("m", [1]) == server.invoke("m", data="1", headers=CSV).json()["predictions"] == [2]
    assert "serving_default" in error_of(server.post("/v1/models/m:predict", json={"instances": [1]}), 400)
    server.load("several", oddities / "memory")
    assert "one of huge, peek, swap" in error_of(server.invoke("several", json={"instances": [1]}), 400)


@pytest.mark.parametrize("name", ["default", "tf1_default", "onnx"])
def test_an_input_with_a_default_may_be_given_or_left_out(server, oddities, tmp_path, name):
    graph = "g (float[N] x, float[1] scale) => (float[N] y) <float[1] scale = {2}> { y = Mul(x, scale) }"
    server.load("m", save(tmp_path / "model.onnx", graph) if name == "onnx" else oddities / name)

    def answer(**body):
        (values,) = server.invoke("m", **body).json().values()
        return values

    for body in ({"instances": [1]}, {"instances": [{"x": 1, "id": "a"}]}, {"inputs": {"x": [1]}}):
        assert answer(json=body) == [2]
    assert answer(data="1", headers=CSV) == [2]
    for body in ({"instances": [{"x": 1, "scale": 10}]}, {"inputs": {"x": [1], "scale": [10]}}):
        assert answer(json=body) == [10]
    assert answer(data="x,Scale\n1,10", headers=CSV) == answer(data={"x": 1, "scale": 10}) == [10]
    assert "scael" in answer(json={"inputs": {"x": [1], "scael": [10]}})
    assert "scael" in answer(data="x,scael\n1,10", headers=CSV)
    assert "keys must be equal" in answer(json={"instances": [{"x": 1}, {"x": 1, "scale": 10}]})
