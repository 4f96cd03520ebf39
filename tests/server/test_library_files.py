"""Which files are a library's model. No test here imports such a library."""

import os

import pytest

from tests.server.test_onnx import doubler
from tests.support.handlers import EVALUATING
from tests.support.packing import write_files
from tests.support.server import error_of

HUGGING_FACE = {"config.json": "{}", "model.safetensors": ""}


@pytest.mark.parametrize("folder", ["", "1/"])
def test_a_handler_keeps_its_weights(server, tmp_path, folder):
    files = {"handler.py": EVALUATING, "model.joblib": "", **HUGGING_FACE}
    server.load("m", write_files(tmp_path, {folder + name: text for name, text in files.items()}))
    assert server.invoke("m", data="1 + 1").text == "2"


def test_an_onnx_export_wins_over_its_original(server, tmp_path):
    doubler(write_files(tmp_path, HUGGING_FACE) / "onnx/model.onnx")
    server.load("m", tmp_path)
    assert server.describe("m")["engine"] == "onnx"


@pytest.mark.parametrize(
    ("files", "status", "cause"),
    [
        ({"a.pkl": "", "b.pt": ""}, 400, "found a.pkl, b.pt"),
        ({"model.pkl": "", "inference.py": ""}, 400, "inference.py would not be used"),
        ({"model.json": '{"a": 1}', "model.txt": "a tree"}, 404, "Could not find"),
    ],
)
def test_what_has_no_single_reading_is_refused(server, tmp_path, files, status, cause):
    assert cause in error_of(server.try_load("m", write_files(tmp_path, files)), status)


def test_a_missing_library_names_its_extra(start_server, tmp_path):
    hidden = write_files(
        tmp_path / "hidden", {"sitecustomize.py": "import sys; sys.modules['lightgbm'] = None"}
    )
    path = os.pathsep.join(filter(None, (str(hidden), os.environ.get("PYTHONPATH"))))
    server = start_server("--multi-model", "--http-workers", 1, env={"PYTHONPATH": path})
    folder = write_files(tmp_path / "m", {"model.txt": "tree\nversion=v4"})
    assert "pip install 'mms-server[lightgbm]'" in error_of(server.try_load("m", folder), 500)
