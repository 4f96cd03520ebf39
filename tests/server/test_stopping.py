"""Work that follows a reply is finished, for whatever reason its instance stops."""

import psutil

from tests.support.packing import write_files
from tests.support.system import wait_for

FILES = {
    "cortex.yaml": "- {name: api, kind: RealtimeAPI, predictor: {type: python, path: p.py}}",
    "p.py": """
        import os, pathlib, time
        class PythonPredictor:
            def __init__(self, config): pass
            def predict(self, payload): return os.getpid()
            def post_predict(self, payload):
                folder = pathlib.Path(payload)
                (folder / "held").touch()
                while not (folder / "go").exists():
                    time.sleep(0.01)
                time.sleep(2.5)  # This is longer than an idle instance gets to exit.
                (folder / f"finished-{os.getpid()}").touch()
    """,
}


def leave_work_running(server, name, folder):
    """Returns the pid of the instance that has the work."""
    (folder / "held").unlink(missing_ok=True)
    pid = server.invoke(name, json=str(folder)).json()
    wait_for((folder / "held").exists)
    return pid


def test_post_predict_outlasts_an_unload_and_a_scaling_down(start_server, tmp_path, pool):
    server = start_server("--multi-model", "--http-workers", 1)
    folder, pids = write_files(tmp_path / "api", FILES), []
    for name in ("unloaded", "scaled"):
        server.load(name, folder)
        pids.append(leave_work_running(server, name, tmp_path))
    unloading = pool.submit(server.unload, "unloaded")
    server.request("PUT", "/models/scaled?min_worker=0")
    wait_for(lambda: "unloaded" not in server.get("/models").json() and not server.workers("scaled"))
    (tmp_path / "go").touch()
    assert unloading.result().status_code == 200
    wait_for(lambda: not any(map(psutil.pid_exists, pids)))
    assert [(tmp_path / f"finished-{pid}").exists() for pid in pids] == [True, True]


def test_post_predict_counts_as_use_and_outlasts_sigterm(start_server, tmp_path):
    for name in "abc":
        write_files(tmp_path / "store" / name, FILES)
    server = start_server("--store", tmp_path / "store", "--max-models", 2, "--http-workers", 1)
    pid = leave_work_running(server, "a", tmp_path)
    assert [server.get(f"/predictions/{name}").status_code for name in "bc"] == [200, 200]
    assert set(server.get("/models").json()) == {"a", "c"}
    server.process.terminate()
    wait_for(lambda: not server.descendants("mms-gunicorn"))
    (tmp_path / "go").touch()
    assert server.process.wait(30) == 0
    assert (tmp_path / f"finished-{pid}").exists()
