"""TF Serving as the instance's child: `mms engine` in the binary's place, and the real one if found."""

import os
import shutil
import signal

import psutil
import pytest

from tests.support.packing import write_files
from tests.support.server import error_of, is_alive
from tests.support.system import MMS, wait_for

BINARY = "tensorflow_model_server"


def install(folder, script):
    """The environment of a server that finds `script` as the binary."""
    (folder / BINARY).write_text(f"#!/bin/sh\n{script}\n")
    (folder / BINARY).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}", "MMS_ENGINE": "auto"}


@pytest.fixture(scope="module", params=["stand-in", "real"])
def server(request, start_lasting_server, tmp_path_factory):
    if request.param == "stand-in":
        env = install(tmp_path_factory.mktemp("bin"), f'exec "{MMS}" engine --host=127.0.0.1 "$@"')
    elif shutil.which(BINARY):
        env = {"MMS_ENGINE": "binary"}
    else:
        pytest.skip(f"{BINARY} is not on PATH")
    server = start_lasting_server("--multi-model", env=env)
    yield server
    server.stop()


def test_the_child_serves_every_version_is_replaced_and_goes_with_the_model(server, models, tmp_path):
    odd = shutil.copytree(models / "versions", tmp_path / "it's {odd} \\ é")
    server.load("m", odd)
    assert server.predict("m", [0]) == [2]
    assert server.post("/v1/models/m/versions/1:predict", json={"inputs": 0}).json() == {"outputs": 1}
    assert "expected type" in error_of(server.invoke("m", json={"instances": ["x"]}), 400)

    (child,) = psutil.Process(server.workers("m")[0]["pid"]).children()
    child.send_signal(signal.SIGKILL)
    assert server.predict("m", [0]) == [2]

    (child,) = psutil.Process(server.workers("m")[0]["pid"]).children()
    server.unload("m")
    assert not is_alive(child)


def test_one_broken_version_fails_the_load_with_its_cause(server, models, tmp_path):
    folder = shutil.copytree(models / "versions", tmp_path / "m")
    (folder / "1" / "saved_model.pb").write_bytes(b"not a model")
    assert "saved_model.pb" in error_of(server.try_load("m", folder), 500)
    assert server.descendants("mms:") == []


def test_a_stranger_on_the_rest_port_is_not_taken_for_the_child(start_server, models, tmp_path):
    # The first start leaves the REST port to a detached listener, which ends with the process group.
    listener = (
        "import socket,sys,time; s = socket.create_server(('127.0.0.1', int(sys.argv[1]))); time.sleep(60)"
    )
    script = f"""
        if mkdir "{tmp_path}/once" 2>/dev/null; then
            ("{MMS[:-3]}python" -c "{listener}" "${{2#*=}}" &)
        fi
        exec "{MMS}" engine --host=127.0.0.1 "$@"
    """
    server = start_server("--multi-model", env=install(tmp_path, script))
    server.load("m", models / "half")
    assert (tmp_path / "once").exists()
    assert server.predict("m", [2]) == [3]


def test_a_binary_that_never_listens_is_given_up_on(start_server, models, tmp_path):
    server = start_server("--multi-model", env=install(tmp_path, "echo no versions >&2; exec sleep 60"))
    message = error_of(server.try_load("m", models / "half", load_timeout=1), 408)
    assert "Timed out after 1 seconds" in message
    assert "no versions" in message
    wait_for(lambda: not server.descendants("sleep"))


def test_a_binary_that_runs_out_of_memory_gives_507(start_server, models, tmp_path):
    line = (
        "Failed to start server. Error: UNKNOWN: 1 servable(s) did not become available: OOM when allocating"
    )
    server = start_server(
        "--multi-model", "--http-workers", 1, env=install(tmp_path, f"echo '{line}'; exit 255")
    )
    assert "OOM when allocating" in error_of(server.try_load("m", models / "half"), 507)


def test_starting_the_child_runs_no_fork_handler(start_server, models, tmp_path):
    """gRPC's handlers start threads in the child, which now and then abort it before it has begun."""
    hook = f"""
        import os, sys
        def note():
            if sys._getframe(1).f_globals["__name__"] == "subprocess":
                open("{tmp_path}/forked", "w")
        os.register_at_fork(after_in_child=note)
    """
    env = install(tmp_path, f'exec "{MMS}" engine --host=127.0.0.1 "$@"')
    env["PYTHONPATH"] = str(write_files(tmp_path / "site", {"sitecustomize.py": hook}))
    server = start_server("--multi-model", "--http-workers", 1, env=env)
    server.load("m", models / "half", batch_size=4)
    assert server.predict("m", [2]) == [3]
    assert not (tmp_path / "forked").exists()
