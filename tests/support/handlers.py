"""A `handle()` model that evaluates each request's body. It loads far sooner than a SavedModel."""

import pytest

from tests.support.packing import write_files

PRELUDE = """
    import ctypes, os, pathlib, signal, subprocess, time
    kept = []
    def hold(folder):
        (pathlib.Path(folder) / "held").touch()
        while not (pathlib.Path(folder) / "go").exists():
            time.sleep(0.01)
        return "released"
"""
EVALUATING = (
    PRELUDE
    + """
    if os.path.exists("expired"):
        print("no licence")
        os._exit(4)
    def handle(data, context):
        return data and [str(eval(bytes(each["body"]).rstrip(b" "))) for each in data]
"""
)


@pytest.fixture
def evaluating(tmp_path):
    return write_files(tmp_path / "evaluating", {"handler.py": EVALUATING})
