import os
import shutil
import signal

import psutil
import pytest

from tests.support.faults import traffic, wait_for_more
from tests.support.server import error_of, is_alive
from tests.support.system import wait_for


def test_killing_a_model_without_user_code_loses_no_request(server, models):
    server.load("m", models / "half")
    with traffic(lambda: server.predict("m", [2])) as results:
        for _ in range(3):
            os.kill(pid := server.workers("m")[0]["pid"], signal.SIGKILL)
            wait_for(lambda pid=pid: [each for each in server.workers("m") if each["pid"] != pid])
            wait_for_more(results)
    assert all(each == [3] for each in results)


@pytest.mark.parametrize(("code", "cause"), [("ctypes.string_at(0)", "SIGSEGV"), ("os._exit(7)", "code 7")])
def test_a_request_that_crashes_its_handler_is_the_only_one_to_fail(server, evaluating, code, cause):
    server.load("m", evaluating, threads=1)
    with traffic(lambda: server.invoke("m", data="1 + 1").text) as results:
        for _ in range(6 if "exit" in code else 1):  # more often than it takes a model to fail
            assert cause in error_of(server.invoke("m", data=code), 502)
        wait_for_more(results)
    assert set(results) == {"2"}


def test_a_running_request_is_repeated_once_if_the_model_allows(server, evaluating, tmp_path):
    server.load("m", evaluating, retry=True)
    code = f"os.system('echo run >> {tmp_path}/runs'), os._exit(1)"
    assert "code 1" in error_of(server.invoke("m", data=code), 502)
    assert (tmp_path / "runs").read_text().split() == ["run", "run"]


def break_for_good(server, folder):
    (folder / "expired").touch()
    os.kill(server.workers("m")[0]["pid"], signal.SIGKILL)


def test_a_model_that_cannot_stay_up_fails_and_can_be_loaded_again(server, evaluating, tmp_path):
    mended = shutil.copytree(evaluating, tmp_path / "mended")
    server.load("m", evaluating)
    break_for_good(server, evaluating)
    wait_for(lambda: server.describe("m")["status"] == "FAILED")
    for cause in (server.describe("m")["error"], error_of(server.invoke("m"), 503)):
        assert "exited with code 4" in cause
        assert "no licence" in cause
    assert server.get("/ping").status_code == 200
    server.load("m", mended)
    assert server.invoke("m", data="1 + 2").text == "3"


def test_sagemaker_is_told_to_reload_a_failed_model(start_server, evaluating):
    server = start_server(env={"SAGEMAKER_MULTI_MODEL": "true"})
    server.load("m", evaluating)
    break_for_good(server, evaluating)
    wait_for(lambda: server.describe("m")["status"] == "FAILED")
    assert "Model m is not loaded yet." in error_of(server.invoke("m"), 404)


def test_ping_follows_a_single_model(start_server, evaluating, tmp_path):
    server = start_server(evaluating, "--http-workers", 1)
    (evaluating / "handler.py").rename(tmp_path / "away")
    os.kill(server.workers("model")[0]["pid"], signal.SIGKILL)
    wait_for(lambda: server.get("/ping").status_code == 503)
    (tmp_path / "away").rename(evaluating / "handler.py")
    server.wait_until_healthy()


def test_every_helper_process_is_replaced_and_all_end_with_the_supervisor(start_server, evaluating, gate):
    server = start_server("--multi-model", "--http-workers", 1)
    server.load("m", evaluating, threads=2)
    pid = server.invoke("m", data="os.getpid()").text
    for name in ("mms-template", "mms-http"):
        (victim,) = server.descendants(name)
        victim.kill()
        wait_for(lambda victim=victim: not is_alive(victim))
        assert server.invoke("m", data="os.getpid()").text == pid
        server.load(name, evaluating)

    running = gate.hold(server)
    (master,) = server.descendants("mms-gunicorn")
    master.kill()
    wait_for(lambda: not is_alive(master))
    assert server.invoke("m", data="os.getpid()").text == pid
    gate.open()
    assert running.result().text == "released"

    helper = psutil.Process(int(server.invoke("m", data="subprocess.Popen(['sleep', '60']).pid").text))
    run_dir = next(
        each.path for each in psutil.Process(server.process.pid).open_files() if "server.lock" in each.path
    )
    server.stop(signal.SIGKILL)
    wait_for(lambda: not server.survivors() and not is_alive(helper) and not os.path.exists(run_dir))
