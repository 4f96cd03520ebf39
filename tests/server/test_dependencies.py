import shutil
import sysconfig
from pathlib import Path

import pytest

from tests.support.server import error_of
from tests.support.wheels import OFFLINE_PIP, build_wheel, write_files

SCRIPT = """
import json
import {module} as module

def output_handler(response, context):
    return json.dumps([module.__version__, response.json()["predictions"]]), "application/json"
"""


@pytest.fixture(scope="module")
def server(start_lasting_server):
    server = start_lasting_server("--multi-model", env=OFFLINE_PIP)
    yield server
    server.stop()


@pytest.fixture
def pack(models, tmp_path):
    def pack(name, module, files):
        folder = shutil.copytree(models / "half", tmp_path / name)
        write_files(folder / "code", {"inference.py": SCRIPT.format(module=module), **files})
        return folder

    return pack


def pinning(package, version):
    return f"--no-index\n--find-links wheels\n{package}=={version}\n"


def answer(server, name):
    reply = server.invoke(name, json={"instances": [2.0]})
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_models_pin_different_versions(server, pack):
    for name, version, place in [("old", "1.0", "requirements.txt"), ("new", "2.0", "lib/requirements.txt")]:
        folder = pack(name, "left", {place: pinning("left", version)})
        build_wheel(folder / "code/wheels", "left", version, requires=["numpy"])
        server.load(name, folder)
    assert answer(server, "old") == ["1.0", [3.0]]
    assert answer(server, "new") == ["2.0", [3.0]]
    server.load("again", folder)
    assert "reused left-2.0" in server.log


def test_each_model_has_its_own_lib(server, pack):
    for name in "ab":
        server.load(name, pack(name, "helper", {"lib/helper.py": f"__version__ = {name!r}"}))
    assert [answer(server, name) for name in "ab"] == [["a", [3.0]], ["b", [3.0]]]


def test_a_clashing_pin_wins_and_leaves_the_server_alone(server, pack):
    packages = Path(sysconfig.get_path("purelib"))
    before = set(packages.glob("numpy*/*"))
    folder = pack("pinned", "numpy", {"requirements.txt": pinning("numpy", "0.1")})
    build_wheel(folder / "code/wheels", "numpy", "0.1")
    server.load("pinned", folder)
    assert answer(server, "pinned") == ["0.1", [3.0]]
    assert set(packages.glob("numpy*/*")) == before


def test_the_installers_error_is_the_reply(server, pack):
    folder = pack("broken", "absent", {"requirements.txt": "--no-index\nabsent==1.0\n"})
    assert "No matching distribution found for absent==1.0" in error_of(
        server.try_load("broken", folder), 500
    )
    assert "broken" not in server.get("/models").json()


def test_cortex_installs_the_file_that_dependencies_pip_names(server, tmp_path):
    manifest = "- {name: a, predictor: {type: python, path: p.py, dependencies: {pip: deps.txt}}}"
    source = "import left\nclass PythonPredictor:\n def predict(self, payload): return left.__version__"
    pins = b"# mod\xe8le\n" + pinning("left", "3.0").encode()
    files = {"cortex.yaml": manifest, "p.py": source, "deps.txt": pins, "requirements.txt": "absent"}
    build_wheel(write_files(tmp_path, files) / "wheels", "left", "3.0")
    server.load("cortex", tmp_path)
    assert server.invoke("cortex", json=1).text == "3.0"
