"""A job outlasts what clears, and ends with the cause of what does not."""

import contextlib
import json
import os
import subprocess

import pytest

from tests.jobs.support import calls, doubler, ended, items, report, results, submit
from tests.server.test_jobs import load_echo
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import wait_for

REFUSING = """
    from mms.service import PredictionException

    def handle(data, context):
        if data and data[0]["body"]["instances"] == ["refused"]:
            raise PredictionException("try later", 429)
        return data and [data[0]["body"]["instances"]]
"""


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("cannot mount a small file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def full(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(20 * 2**20))
    yield
    (disk / "filler").unlink()


def waiting_for(server, job):
    return wait_for(lambda: report(server, job).get("waiting_for"), "the job to wait")


@pytest.fixture(scope="module")
def _impatient(start_lasting_server):
    server = start_lasting_server("--multi-model", "--http-workers", 1, "--job-max-wait", 0.3)
    yield server
    server.stop()


@pytest.fixture
def impatient(_impatient):
    yield _impatient
    _impatient.unload_all()


def test_a_full_state_disk_is_survived_each_time(disk, start_server, tmp_path):
    server = start_server("--multi-model", "--http-workers", 1, "--state-dir", disk)
    server.load("double", doubler(tmp_path))
    fields = {"config": {"folder": str(tmp_path), "hold": 10}, **items(range(150))}
    with full(disk):  # The database cannot even be made.
        assert "jobs.sqlite" in error_of(server.post("/jobs", json=fields), 507)

    def held_job(**more):
        (tmp_path / "held").unlink(missing_ok=True)
        (tmp_path / "gate").touch()
        job = submit(server, **fields, **more)
        wait_for((tmp_path / "held").exists)
        return job

    job = held_job(output=tmp_path / "out")
    with full(disk):
        (tmp_path / "gate").unlink()
        assert "disk is full" in waiting_for(server, job)
        assert "disk is full" in error_of(server.post("/jobs", json=fields), 507)
    found = ended(server, job)
    assert (found["status"], "waiting_for" in found) == ("status_succeeded", False)
    assert results(tmp_path / "out") == [[2 * each] for each in range(150)]
    assert len(calls(tmp_path, job)) == 151  # Nothing ran twice.

    job = held_job()
    with full(disk):
        assert server.request("DELETE", f"/jobs/{job}").status_code == 200
        (tmp_path / "gate").unlink()
        assert report(server, job)["status"] == "status_stopped"
    wait_for(lambda: not (disk / "jobs.unfinished").exists(), "the end to be written")
    server.descendants("mms-jobs")[0].kill()
    assert ended(server, job)["status"] == "status_stopped"


def test_a_full_output_disk_costs_no_batch(disk, server, tmp_path):
    load_echo(server, tmp_path)
    with full(disk):
        job, late = (
            submit(server, output=disk / name, attempts=1, **items([1, 2]), **more)
            for name, more in {"out": {}, "late": {"timeout": 0.5}}.items()
        )
        assert "No space left" in waiting_for(server, job)
        assert ended(server, late)["status"] == "status_timed_out"
    assert ended(server, job)["status"] == "status_succeeded"
    assert results(disk / "out") == [[1], [2]]


def test_a_disk_that_stays_full_ends_the_job(disk, impatient, tmp_path):
    load_echo(impatient, tmp_path)
    with full(disk):
        found = ended(impatient, submit(impatient, output=disk / "out", **items([1, 2])))
    assert found["status"] == "status_unexpected_error"
    assert "--job-max-wait" in found["error"]
    assert "No space left" in found["error"]
    assert results(disk / "out") == []


def test_endless_refusals_cost_one_batch_and_then_the_job(impatient, tmp_path):
    impatient.load("m", write_files(tmp_path / "m", {"handler.py": REFUSING}))
    found = ended(impatient, submit(impatient, output=tmp_path / "a", **items(["refused", 1, "refused", 2])))
    assert found["status"] == "status_completed_with_failures"
    assert ["try later" in each["error"] for each in found["failed_batches"]] == [True, True]
    assert results(tmp_path / "a") == [[1], [2]]
    found = ended(impatient, submit(impatient, output=tmp_path / "b", **items(["refused"] * 1000)))
    assert (found["status"], found["batch_metrics"]["given_up"]) == ("status_unexpected_error", 1)
    assert "try later" in found["error"]


def test_a_model_with_no_room_for_an_instance_ends_the_job(impatient, tmp_path):
    source = f"""
        import os
        if os.path.exists("{tmp_path}/short"):
            raise MemoryError
        def handle(data, context): pass
    """
    impatient.load("m", write_files(tmp_path / "m", {"handler.py": source}))
    (tmp_path / "short").touch()
    os.kill(impatient.workers("m")[0]["pid"], 9)
    wait_for(lambda: "Memory exhausted" in str(impatient.describe("m").get("lastError")))
    found = ended(impatient, submit(impatient, output=tmp_path / "out", **items([1])))
    assert "Model m has no instance: Memory exhausted" in found["error"]


def test_long_integers_stay_whole(server, tmp_path):
    long = [89441000301234567891, -(2**63) - 1, {"id": 10**40}]
    source = """
        class PythonPredictor:
            def __init__(self, config, job_spec): self.config = config
            def predict(self, payload): return repr([payload, self.config])
    """
    manifest = "- {name: m, kind: BatchAPI, predictor: {type: python, path: p.py}}"
    server.load("m", write_files(tmp_path / "m", {"p.py": source, "cortex.yaml": manifest}))
    job = submit(server, output=tmp_path / "out", config={"a": long}, **items(long, 3))
    assert ended(server, job)["config"] == {"a": long}
    assert repr([long, {"a": long}]) in next((tmp_path / "out").iterdir()).read_text()
    deep = json.loads("[" * 400 + str(10**30) + "]" * 400)
    assert "nested" in error_of(server.post("/jobs", json={"config": {"a": deep}, **items([1])}), 400)


def test_file_names_need_not_be_utf8(server, tmp_path):
    load_echo(server, tmp_path)
    latin = os.fsdecode(b"caf\xe9")
    folder = write_files(tmp_path / "in", {latin: "3", "caf\\udce9": "1", "z": "2"})
    source = {"paths": [str(folder)], "batch_size": 3}
    ended(server, submit(server, output=tmp_path / "lines", delimited_files=source))
    assert results(tmp_path / "lines") == [[1, 2, 3]]
    source_code = """
        def handle(data, context):
            return data and [[open(each).read() for each in data[0]["body"]["instances"]]]
    """
    server.load("reader", write_files(tmp_path / "reader", {"handler.py": source_code}))
    ended(server, submit(server, model="reader", output=tmp_path / "paths", file_path_lister=source))
    assert results(tmp_path / "paths") == [["1", "2", "3"]]


@pytest.mark.parametrize("name", ["n" * 5000, "n" * 300 + ".tar.gz", "a/" * 3000], ids=range(3))
def test_a_path_that_is_too_long_is_the_callers_mistake(server, tmp_path, name):
    load_echo(server, tmp_path)
    path = f"{tmp_path}/{name}"
    for reply in (
        server.try_load("m", path),
        server.post("/workflows", json={"url": path}),
        server.post("/jobs", json={"output": path, **items([1])}),
        server.post("/jobs", json={"output": str(tmp_path), "delimited_files": {"paths": [path]}}),
    ):
        assert "longer than a file system allows" in error_of(reply, 400)
    assert error_of(server.try_load("m", tmp_path / "echo", warmup_request=name), 400)


ENDLESS = """
    import itertools, time
    def handle(data, context):
        chunk = data and "x" * data[0]["body"]["instances"][0]
        return data and [(time.sleep(0.01) or chunk for _ in itertools.count())]
"""


def test_a_stream_that_does_not_end_ends_the_job(impatient, tmp_path):
    impatient.load("m", write_files(tmp_path / "m", {"handler.py": ENDLESS}), timeout=0.5)
    assert (
        "stream does not end"
        in ended(impatient, submit(impatient, output=tmp_path / "out", **items([1])))["error"]
    )


def test_a_stream_is_bounded_in_size_and_ends_with_its_job(start_server, tmp_path):
    server = start_server("--multi-model", "--http-workers", 1, "--max-body-mb", 0.1)
    server.load("m", write_files(tmp_path / "m", {"handler.py": ENDLESS}), timeout=0.5)
    (failed,) = ended(server, submit(server, output=tmp_path / "out", attempts=1, **items([10**6])))[
        "failed_batches"
    ]
    assert "has passed 1 MiB" in failed["error"]
    job = submit(server, output=tmp_path / "out", **items([1]))
    wait_for(lambda: server.in_flight("m"), "the batch to start")
    server.request("DELETE", f"/jobs/{job}")
    wait_for(lambda: not server.in_flight("m"), "the stream to be closed")
