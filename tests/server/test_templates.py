"""Handlers are forked from a template with their libraries, and what is a model's own still wins."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.packing import with_script, write_files
from tests.support.server import is_alive
from tests.support.system import MMS, wait_for
from tests.support.wheels import OFFLINE_PIP, build_wheel

# A library remembers which process imported it, and what it found then.
LIBRARY = "import os\npid, mode, owner = os.getpid(), os.environ.get('MODE'), 'server'\n"
LIBRARIES = {
    "heavy.py": LIBRARY,
    "other.py": LIBRARY,
    "dependent.py": f"{LIBRARY}import other",
    "threaded.py": f"{LIBRARY}import threading, time\n"
    "threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
    "crashing.py": "import os; os._exit(3)",
}
HANDLE = "def handle(data, context):\n return data and [str(eval(bytes(data[0]['body'])))]"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("libraries") / "site-packages", LIBRARIES)
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))}


@pytest.fixture(scope="module")
def _server(start_lasting_server, site):
    server = start_lasting_server("--multi-model", "--http-workers", 1, env=site | OFFLINE_PIP)
    yield server
    server.stop()


@pytest.fixture
def server(_server):
    yield _server
    _server.unload_all()


@pytest.fixture
def load(server, tmp_path):
    def load(name, top, files=None, **settings):
        source = f"import os\n{top}\n{HANDLE}"
        server.load(name, write_files(tmp_path / name, {"handler.py": source, **(files or {})}), **settings)
        return lambda code: server.invoke(name, data=code).text

    return load


def templates(server):
    return server.descendants("mms-template")


def test_a_spare_becomes_the_next_instance_and_may_die_unmissed(start_server, tmp_path):
    server = start_server("--multi-model", "--http-workers", 1)
    folder = write_files(tmp_path, {"handler.py": f"import os\n{HANDLE}"})

    def spares():
        """Each template has one, once it has forked."""
        found = [each for each in server.descendants("mms-spare") if is_alive(each)]
        return len(found) == len(templates(server)) and found

    for name in "ab":  # The second gets a template with what the first has imported.
        server.load(name, folder)
    waiting = wait_for(spares)
    server.load("c", folder)
    assert server.workers("c")[0]["pid"] in [each.pid for each in waiting]
    for each in wait_for(spares):
        each.kill()
    server.load("d", folder)
    waiting = wait_for(lambda: [each for each in server.descendants("mms-spare") if is_alive(each)])
    for each in templates(server):
        each.kill()
    wait_for(lambda: not any(map(is_alive, waiting)), "the spares to end with their templates")
    assert [server.invoke(each, data="1").text for each in "abcd"] == ["1"] * 4


def test_models_share_a_template_that_has_run_none_of_their_code(server, load):
    top = "import heavy, random, numpy.random\nheavy.users = [*getattr(heavy, 'users', ()), __file__]"
    first, second = load("a", top), load("b", top)
    (template,) = (each for each in templates(server) if str(each.pid) == first("heavy.pid"))
    assert (second("heavy.pid"), second("len(heavy.users)"), template.num_threads()) == (
        str(template.pid),
        "1",
        1,
    )
    assert first("random.random()") != second("random.random()")
    assert first("numpy.random.rand()") != second("numpy.random.rand()")
    (worker,) = server.workers("b")
    assert (worker["startMode"], "heavy" in worker["start"]) == ("template", True)
    template.kill()
    assert first("1") == load("c", top)("1") == "1"


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("predictor.py", "class PythonPredictor:\n def predict(self): return str(heavy.pid != os.getpid())"),
        ("f.py", "def f(value): return str(heavy.pid != os.getpid())"),
    ],
)
def test_other_conventions_are_forked_too(server, tmp_path, file, source):
    workflow = (
        {"workflow.yaml": "functions: {f: 'f.py:f'}\nworkflow: {out: [f, in]}"} if file == "f.py" else {}
    )
    server.load("m", write_files(tmp_path, {file: f"import heavy, os\n{source}", **workflow}))
    assert server.invoke("m", json=1).text == "True"


def test_what_only_running_shows_is_learned_from_the_first_instance(load):
    top = "import importlib\nheavy = importlib.import_module('hea' + 'vy')"
    assert [load(name, top)("heavy.pid == os.getpid()") for name in "ab"] == ["True", "False"]


def test_a_variable_wins_over_what_was_learned_too(load):
    top = "import importlib\nenv = os.environ\nenv['MODE'] = 'own'\nheavy = importlib.import_module('heavy')"
    assert [load(name, top)("heavy.mode") for name in "ab"] == ["own", "own"]


def test_a_helpers_import_counts_if_a_file_needs_that_library(server, load):
    helper = "def load():\n import joblib\ndef other():\n import heavy"
    load("m", "import helper", {"helper.py": helper, "model.joblib": ""})
    assert server.workers("m")[0]["start"] == "forked from a template with joblib"


@pytest.mark.parametrize(
    ("top", "files"),
    [
        ("os.environ['MODE'] = 'own'\nimport heavy", {}),
        ("os.environ.setdefault('MODE', 'own')\nimport heavy", {}),
        ("import setup_env\nimport heavy", {"setup_env.py": "import os; os.environ['MO' + 'DE'] = 'own'"}),
        ("exec('os.environ.update(MODE=\"own\")')\nimport heavy", {}),
        ("import other\nos.environ['MODE'] = 'own'\nimport heavy", {}),
    ],
)
def test_a_variable_that_is_set_before_an_import_wins(load, top, files):
    plain = load("plain", "import heavy")
    assert (load("own", top, files)("heavy.mode"), plain("heavy.mode")) == ("own", "None")


@pytest.mark.parametrize("place", ["other.py", "lib/other.py", "vendor/other.py"])
def test_a_models_own_module_wins_also_inside_a_library(server, load, place):
    top = "import sys\nsys.path.insert(0, os.path.abspath('vendor'))\nimport dependent"
    assert load("plain", top)("dependent.other.owner") == "server"
    assert load("own", top, {place: "owner = 'model'"})("dependent.other.owner") == "model"
    assert "it has its own other" in server.workers("own")[0]["start"]


def test_models_with_the_same_pin_share_its_template(load, tmp_path):
    build_wheel(tmp_path / "a/wheels", "heavy", "2.0")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    pins = {"requirements.txt": "--no-index\n--find-links wheels\nheavy==2.0"}
    answers = [load(name, "import heavy", pins)("heavy.__version__, id(heavy)") for name in "ab"]
    assert answers[0] == answers[1]
    assert "2.0" in answers[0]
    assert load("plain", "import heavy")("heavy.owner") == "server"


def test_a_library_that_starts_a_thread_is_imported_by_each_instance(server, load):
    assert load("m", "import threaded")("threaded.pid == os.getpid()") == "True"
    (worker,) = server.workers("m")
    assert (worker["startMode"], "starts a thread" in worker["start"]) == ("cold", True)
    assert {each.num_threads() for each in templates(server)} == {1}


def test_a_library_that_kills_its_template_fails_only_its_model(server, load, tmp_path):
    reply = server.try_load("m", write_files(tmp_path / "m", {"handler.py": f"import crashing\n{HANDLE}"}))
    assert "exited with code 3" in reply.json()["error"]
    assert load("other", "import heavy")("1") == "1"


def test_one_setting_turns_it_off(server, load):
    assert load("m", "import heavy", use_template=False)("heavy.pid == os.getpid()") == "True"
    assert "use_template is off" in server.workers("m")[0]["start"]


def test_templates_start_on_need_and_stop_when_unused_unless_warmed(start_server, site, tmp_path):
    flags = ("--template-idle-time", 0.1, "--warm-templates", "other")
    server = start_server("--multi-model", "--http-workers", 1, *flags, env=site)
    (warm,) = templates(server)
    server.load("m", write_files(tmp_path, {"handler.py": f"import heavy\n{HANDLE}"}))
    used = psutil.Process(int(server.invoke("m", data="heavy.pid").text))
    os.kill(server.workers("m")[0]["pid"], signal.SIGKILL)
    assert server.invoke("m", data="1").ok
    server.unload("m")
    wait_for(lambda: templates(server) == [warm] and not used.is_running())


def test_check_says_how_it_started(site, tmp_path):
    write_files(tmp_path, {"handler.py": f"import heavy\n{HANDLE}"})
    result = subprocess.run([MMS, "check", tmp_path], env=os.environ | site, capture_output=True, text=True)
    assert "forked from a template with heavy" in result.stdout, result.stderr


def test_a_script_that_imports_requests_needs_no_second_template(server, models, tmp_path):
    script = "import requests\ndef input_handler(data, context):\n    return data.read()"
    folder = with_script(models / "half", tmp_path / "scripted", script)
    for name in ("first", "second"):
        server.load(name, folder)
        assert server.workers(name)[0]["start"] == "forked from a template with tensorflow"
