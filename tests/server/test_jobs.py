import json
import signal
import subprocess
import threading

import pytest

from tests.jobs.support import PREDICTOR, calls, doubler, ended, items, report, results, submit
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import MMS, ROOT, wait_for

ECHO = """
    import pathlib, time

    def handle(data, context):
        if not data:
            return None
        body, here = data[0]["body"], pathlib.Path(__file__).parent
        if body == "hold":
            (here / "held").touch()
            while (here / "gate").exists():
                time.sleep(0.01)
            return ["done"]
        if body["instances"] == ["bad"]:
            raise ValueError("a bad item")
        return [body["instances"]]
"""


def load_echo(server, folder, **settings):
    server.load("echo", write_files(folder / "echo", {"handler.py": ECHO, "gate": ""}), **settings)


def test_any_model_is_a_target_and_a_failing_batch_is_recorded(server, tmp_path):
    load_echo(server, tmp_path)
    job = submit(server, model="echo", output=tmp_path / "out", workers=2, **items(["a", "bad", "c"]))
    found = ended(server, job)
    assert found["status"] == "status_completed_with_failures"
    assert (found["batch_metrics"]["succeeded"], found["batch_metrics"]["failed"]) == (2, 3)
    [failure] = found["failed_batches"]
    assert (failure["batch_id"], failure["items"]) == (f"{job}-00000002", ["bad"])
    assert "a bad item" in failure["error"]
    assert results(tmp_path / "out") == [["a"], ["c"]]
    assert server.get("/jobs", params={"jobID": job}).json()["job_status"] == found
    assert server.get("/jobs").json()["jobs"][0]["job_id"] == job


def test_files_dry_runs_and_bad_submissions(server, tmp_path):
    load_echo(server, tmp_path)
    folder = write_files(tmp_path / "in", {"a.jsonl": "1\n2\n", "b.jsonl": "3\n{\n"})
    job = {"model": "echo", "output": str(tmp_path / "out")}
    paths = {"paths": [str(folder)], "batch_size": 5}
    listed = server.post("/jobs?dryRun=true", json=job | {"delimited_files": paths}).json()["files"]
    assert listed == [f"{folder}/a.jsonl", f"{folder}/b.jsonl"]
    found = ended(server, submit(server, **job, delimited_files=paths))
    assert found["status"] == "status_enqueue_failed"
    assert f"{folder}/b.jsonl, line 2" in found["error"]
    ended(server, submit(server, **job, file_path_lister=paths))
    assert results(tmp_path / "out") == [[*listed]]

    for change, status, cause in [
        ({"model": "absent"}, 404, "absent"),
        ({"output": None}, 400, "output"),
        ({"output": "s3://bucket/out"}, 403, "--allow-url"),
        ({"workers": 0}, 400, "workers"),
        ({"wrokers": 1}, 400, "wrokers"),
        ({"delimited_files": paths}, 400, "exactly one"),
    ]:
        assert cause in error_of(server.post("/jobs", json=job | items([1]) | change), status)
    assert "no job" in error_of(server.get("/jobs/absent"), 404)


def test_overload_uses_no_attempt_and_a_busy_model_does_not_stop_a_job(server, tmp_path):
    job = {"model": "echo", "attempts": 1, **items([1, 2, 3])}
    for threads, status in [(1, "status_running"), (2, "status_succeeded")]:
        load_echo(server, folder := tmp_path / str(threads), threads=threads, job_queue_size=0)
        (live := threading.Thread(target=server.invoke, args=["echo"], kwargs={"json": "hold"})).start()
        wait_for((folder / "echo/held").exists)
        if threads == 1:
            brief = ended(server, submit(server, **job, output=folder / "none", timeout=0.5))
            assert (brief["status"], brief["batch_metrics"]["failed"]) == ("status_timed_out", 0)
        patient = submit(server, **job, output=folder / "out")
        wait_for(lambda patient=patient, status=status: report(server, patient)["status"] == status)
        (folder / "echo/gate").unlink()
        live.join()
        assert ended(server, patient)["status"] == "status_succeeded"
        assert results(folder / "out") == [[1], [2], [3]]
        server.unload("echo")


def test_a_predictor_has_a_hidden_load_for_each_job(server, tmp_path):
    server.load("double", doubler(tmp_path))
    (tmp_path / "gate").touch()
    config = {"folder": tmp_path, "nested": {"b": 2}}
    stopped = submit(server, config=config | {"hold": 1}, **items([1, 2]))
    wait_for((tmp_path / "held").exists)
    assert list(server.get("/models").json()) == ["double"]
    job = submit(server, config=config, workers=2, output=tmp_path / "out", **items(range(5), 2))
    assert ended(server, job)["status"] == "status_succeeded"
    assert results(tmp_path / "out") == [[0, 2], [4, 6], [8]]

    assert server.request("DELETE", "/jobs", params={"jobID": stopped}).status_code == 200
    (tmp_path / "gate").unlink()
    wait_for(lambda: len(server.descendants("mms:double")) == 1, "the jobs' loads to go")
    assert report(server, stopped)["status"] == "status_stopped"
    assert len(calls(tmp_path, stopped)) == 1
    assert calls(tmp_path, "complete") == [f"complete {job} {{'a': 1, 'b': 2}}"]


@pytest.mark.parametrize(
    ("exception", "status"), [("MemoryError", "status_worker_oom"), ("ValueError", "status_worker_error")]
)
def test_a_predictor_that_cannot_load_for_its_job_ends_it(server, tmp_path, exception, status):
    predictor = PREDICTOR.replace("self.config, self.spec = config, job_spec", f"raise {exception}")
    server.load("double", write_files(doubler(tmp_path), {"predictor.py": predictor}))
    assert ended(server, submit(server, **items([1])))["status"] == status


def test_the_example_through_the_command(server, tmp_path):
    server.load("word-counts", example := ROOT / "handlers/batch_word_counts")
    flags = ["--batch-size=2", "--output=counts", '--config={"top": 2}', "--server", server.url]
    command = [MMS, "batch", "word-counts", example / "texts.jsonl", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert "2/2" in done.stderr
    assert json.loads((tmp_path / "counts/totals.json").read_text()) == {"the": 5, "cat": 2}


def test_kills_in_the_middle_of_enqueuing_lose_and_repeat_nothing(start_server, tmp_path):
    flags = ("--multi-model", "--state-dir", tmp_path / "state", "--http-workers", 1)
    server = start_server(*flags)
    server.load("double", doubler(tmp_path))
    assert server.get("/jobs").json() == {"jobs": []}
    assert not server.descendants("mms-jobs")
    write_files(tmp_path, {"in/b": "".join(f"{each}\n" for each in range(100)), "gate": ""})
    source = {"paths": [tmp_path / "in"]}
    job = submit(
        server, config={"folder": tmp_path, "hold": 10}, output=tmp_path / "out", delimited_files=source
    )
    wait_for((tmp_path / "held").exists)  # The queue holds fewer batches than are left.

    [runner] = server.descendants("mms-jobs")
    runner.kill()
    wait_for(lambda: report(server, job).get("batches_in_queue") == 90, "the next runner")
    server.stop(signal.SIGKILL)
    wait_for(lambda: not server.survivors())
    (tmp_path / "in/a").write_text("-1\n")  # too late to be part of the job
    (tmp_path / "gate").unlink()

    server = start_server(*flags)
    wait_for(lambda: calls(tmp_path, "complete"), "the job to go on unasked")
    found = ended(server, job)
    assert (found["status"], found["batch_metrics"]["succeeded"]) == ("status_succeeded", 100)
    assert results(tmp_path / "out") == [[2 * each] for each in range(100)]
    assert len(calls(tmp_path, "complete")) == 1
