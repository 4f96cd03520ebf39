"""What one model prints, raises, streams or starts costs the others nothing."""

import fcntl
import os
import signal
import threading
import time

import psutil
import pytest

from tests.support.packing import write_files
from tests.support.server import error_of, is_alive
from tests.support.system import wait_for

STREAMING = """
    class PythonPredictor:
        def __init__(self, config): pass
        def predict(self, payload):
            from starlette.responses import StreamingResponse
            return StreamingResponse(bytes(2**16) for _ in range(400))
"""
STRAYS = {
    "session": "subprocess.Popen(['sleep', '60'], start_new_session=True, env={}).pid",
    "group": "subprocess.Popen(['sleep', '60'], process_group=0).pid",
    "daemon": "int(subprocess.check_output('setsid sleep 60 > /dev/null & echo $!', shell=True))",
    "fork": "os.fork() or (os.setsid(), time.sleep(60))",
}


def start_strays(server, name):
    return [psutil.Process(int(server.invoke(name, data=code).text)) for code in STRAYS.values()]


def logged(server, name):
    return server.get("/logs", params={"model": name, "limit": 500}).json()["lines"]


def test_a_huge_error_keeps_its_start_and_its_end(server, evaluating):
    server.load("m", evaluating)
    pid, size = server.workers("m")[0]["pid"], len(server.log)
    code = "exec(\"raise ValueError('cannot read ' + 's3://bucket/k/1.jpg,' * 10**6 + ' at all')\")"
    reply = server.invoke("m", data=code)
    assert reply.status_code >= 500
    assert len(reply.content) < 40_000
    assert all(part in reply.json()["error"] for part in ("cannot read s3://", "left out", " at all"))
    assert server.workers("m")[0]["pid"] == pid
    assert server.unload("m").status_code == 200
    assert len(server.log) - size < 100_000


def test_printed_text_cannot_pass_for_an_error_of_a_request(server, evaluating):
    server.load("marks", evaluating)
    server.invoke("marks", data=r"print('a\x1erequest=X b\x1e')")
    (line,) = wait_for(lambda: [each for each in logged(server, "marks") if each["message"].startswith("a")])
    assert (line["level"], line["message"]) == ("INFO", "a\x1erequest=X b\x1e")


def test_a_handler_that_prints_without_pause_gets_a_share_of_the_supervisor(server, evaluating):
    server.load("noisy", evaluating)
    supervisor = psutil.Process(server.process.pid)
    began, used = time.monotonic(), sum(supervisor.cpu_times()[:2])
    server.invoke("noisy", data="any(print('step', each) for each in range(15_000))")
    wait_for(lambda: logged(server, "noisy")[-1]["message"] == "step 14999")
    assert sum(supervisor.cpu_times()[:2]) - used < 0.6 * (time.monotonic() - began)
    assert server.log.count("[noisy] step") == 15_000


def test_the_server_goes_on_while_nobody_reads_its_standard_error(start_server, evaluating, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDWR), "rb", buffering=0) as reader:
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
        prefix = ["sh", "-c", f'exec "$@" 2> {pipe}', "-"]
        server = start_server("--multi-model", "--http-workers", 1, prefix=prefix)
        server.load("m", evaluating)
        assert server.invoke("m", data="any(print('x' * 10_000) for _ in range(500))").text == "False"
        for _ in range(3):  # The front end logs these.
            assert "ZeroDivisionError" in server.invoke("m", data="1 / 0").text
        assert server.get("/metrics").status_code == 200
        server.load("other", evaluating)

        taken = bytearray()

        def read():
            while b"were dropped" not in taken[-8192:]:
                taken.extend(reader.read(4096))

        (reading := threading.Thread(target=read, daemon=True)).start()
        wait_for(lambda: server.invoke("m", data="print(1)").ok and not reading.is_alive())
        assert b"/models/m/invoke: 50" in taken
        assert server.stop() == 0


def test_waiting_for_a_slow_reader_is_not_a_hang(server, tmp_path):
    server.load("slow", write_files(tmp_path, {"predictor.py": STREAMING}), timeout=0.5)
    pid = server.workers("slow")[0]["pid"]
    size, slow_until = 0, time.monotonic() + 2.5
    for chunk in server.invoke("slow", json={}, stream=True).iter_content(1024):
        size += len(chunk)
        if time.monotonic() < slow_until:
            time.sleep(0.05)
    assert size == 400 * 2**16
    assert server.workers("slow")[0]["pid"] == pid


@pytest.mark.parametrize("ending", ["unload", "crash"])
def test_processes_that_left_the_group_end_with_their_instance(server, evaluating, ending):
    server.load("m", evaluating)
    server.load("other", evaluating)
    strays, others = start_strays(server, "m"), start_strays(server, "other")
    if ending == "unload":
        server.unload("m")
    else:
        assert error_of(server.invoke("m", data="os._exit(1)"), 502)
    assert not any(map(is_alive, strays))
    assert all(map(is_alive, others))


def test_processes_that_left_the_group_end_with_a_killed_supervisor(start_server, evaluating):
    server = start_server("--multi-model", "--http-workers", 1)
    server.load("m", evaluating)
    strays = start_strays(server, "m")
    server.stop(signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, strays)), timeout=20)


@pytest.mark.parametrize("name", ["python", "native"])
def test_the_stacks_of_a_stuck_instance_are_logged(server, tmp_path, name):
    call = {"python": "time.sleep(600)", "native": "ctypes.PyDLL(None).sleep(600)"}[name]
    source = f"""
        import ctypes, threading, time
        def bystander():
            time.sleep(600)
        threading.Thread(target=bystander, daemon=True).start()
        def culprit():
            {call}
        def handle(data, context):
            return data and culprit()
    """
    server.load(name, write_files(tmp_path, {"handler.py": source}), timeout=0.3)
    assert error_of(server.invoke(name, data="1"), 504)
    wait_for(lambda: any("line 7 in culprit" in each["message"] for each in logged(server, name)))
    assert any("line 4 in bystander" in each["message"] for each in logged(server, name))


def test_the_stacks_of_a_load_that_times_out_are_logged(server, tmp_path):
    server.load("warm", write_files(tmp_path / "warm", {"handler.py": "def handle(data, context): pass"}))
    source = "import time\ndef download(): time.sleep(600)\ndownload()"
    folder = write_files(tmp_path / "late", {"handler.py": source})
    assert error_of(server.try_load("late", folder, load_timeout=1.5), 408)
    assert any("line 2 in download" in each["message"] for each in logged(server, "late"))
