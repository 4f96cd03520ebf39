"""A state folder and SQS messages that the release wrote, which every later release must take up."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess

import pytest

from tests.released.models import save_adder
from tests.released.records import FOLDER, IS_RECORDING, check_offered, holds, masked, read
from tests.support.packing import write_files
from tests.support.system import MMS, wait_for

STATE = FOLDER / "state"
# It doubles numbers and notes each call. It fails at a negative number, and waits at 4 while `gate` exists.
DOUBLER = """
    import pathlib, time

    def handle(data, context):
        if data is None:
            return None
        here, items = pathlib.Path(__file__).parents[1], data[0]["body"]["instances"]
        with open(here / "calls", "a") as file:
            print(*items, file=file)
        while 4 in items and (here / "gate").exists():
            (here / "held").touch()
            time.sleep(0.01)
        if min(items) < 0:
            raise ValueError("a negative number")
        return [[2 * each for each in items]]
"""


@pytest.fixture
def folder(new_folder):
    """The files that the stored paths name."""
    made = write_files(
        new_folder(), {"double/handler.py": DOUBLER, "in/a.jsonl": "1\n-2\n", "in/b.jsonl": "3\n4\n5\n"}
    )
    save_adder(made / "one/model.onnx", 1)
    save_adder(made / "two/model.onnx", 2)
    return made


def status_of(server, job):
    return server.get(f"/jobs/{job}").json()["job_status"]


def ended(server, job):
    return wait_for(lambda: (found := status_of(server, job)).get("end_time") and found, "the job to end")


def record_state(server, folder):
    server.load("double", folder / "double")
    server.load("v", folder / "one", model_version="1.0")
    server.load("v", folder / "two", model_version="2.0")
    server.load("tuned", folder / "one", batch_size=4, max_batch_delay=5)
    for change in ("tuned?min_worker=2&max_worker=3", "v?default_version=1.0"):
        server.request("PUT", f"/models/{change}&synchronous=true").raise_for_status()
    flow = {"name": "flow", "models": {"a": str(folder / "two")}, "workflow": {"out": ["a", ["tuned", "in"]]}}
    server.post("/workflows", json=flow).raise_for_status()
    job = {"model": "double", "attempts": 2, "output": str(folder / "out")}
    ended(server, server.post("/jobs", json=job | {"item_list": {"items": [7]}}).json()["job_id"])
    (folder / "gate").touch()
    job_id = server.post("/jobs", json=job | {"delimited_files": {"paths": [str(folder / "in")]}}).json()[
        "job_id"
    ]
    wait_for(lambda: (folder / "held").exists() and status_of(server, job_id)["batches_in_queue"] == 2)
    server.stop(signal.SIGKILL)
    wait_for(lambda: not server.survivors())

    with contextlib.closing(sqlite3.connect(folder / "state/jobs.sqlite")) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        dump = "\n".join([f"PRAGMA user_version = {version};", *database.iterdump(), ""])
    texts = {
        name: (folder / "state" / name).read_text() for name in ("registrations.json", "jobs.unfinished")
    }
    for name, text in (texts | {"jobs.sql": dump}).items():
        write_files(
            STATE, {name: text.replace(str(folder), "<folder>").replace(str(server.folder), "<folder>")}
        )
    for name in ("state", "out"):
        (folder / name).rename(folder / f"{name}.recorded")
    for name in ("gate", "calls"):
        (folder / name).unlink()


def test_the_released_state_folder_is_opened_and_its_job_finished(start_server, child_engine, folder):
    flags = ("--multi-model", "--state-dir", folder / "state", "--http-workers", 1)
    if IS_RECORDING:
        record_state(start_server(*flags, env=child_engine), folder)
    texts = {each.name: each.read_text().replace("<folder>", str(folder)) for each in STATE.iterdir()}
    dump = texts.pop("jobs.sql")
    with contextlib.closing(
        sqlite3.connect(write_files(folder / "state", texts) / "jobs.sqlite")
    ) as database:
        database.executescript(dump)
    (folder / "out").mkdir()

    server = start_server(*flags, env=child_engine)
    # No route of /jobs is called before this, because that would start the runner.
    wait_for(lambda: len(list(folder.glob("out/*.json"))) == 2, "the job to go on unasked")
    resumed, old = (ended(server, each["job_id"]) for each in server.get("/jobs").json()["jobs"])
    assert (folder / "calls").read_text().split() == ["4", "5"]
    assert {each.name: json.loads(each.read_text()) for each in folder.glob("out/*")} == {
        f"{resumed['job_id']}-00000004.json": [8],
        f"{resumed['job_id']}-00000005.json": [10],
    }
    assert (old["status"], resumed["status"]) == ("status_succeeded", "status_completed_with_failures")
    assert [resumed["batch_metrics"][key] for key in ("succeeded", "failed", "given_up")] == [4, 2, 1]
    assert [each["items"] for each in resumed["failed_batches"]] == [[-2]]

    wait_for(
        lambda: all(each["status"] != "PENDING" for each in server.get("/models?limit=9").json()["models"])
    )
    expected = {"v": [1], "v/2.0": [2], "tuned": [1], "flow": [3]}
    for name, predictions in expected.items():
        assert server.post(f"/predictions/{name}", json={"instances": [0]}).json() == {
            "predictions": predictions
        }
    tuned = server.describe("tuned")
    assert [tuned[key] for key in ("minWorkers", "maxWorkers", "batchSize", "maxBatchDelay")] == [2, 3, 4, 5]

    # A load and an unload make the server write the file itself, which must lose nothing.
    server.load("brief", folder / "double")
    server.unload("brief")
    written = json.loads((folder / "state/registrations.json").read_text())
    assert holds(json.loads(texts["registrations.json"]) | {"format": 2}, written), written


@pytest.fixture
def sqs(s3_endpoint, monkeypatch):
    import boto3  # here, so that the other tests do not pay for the import

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    return boto3.client("sqs")


def send(sqs, queue, content):
    sqs.send_message(QueueUrl=queue, MessageBody=json.dumps(content))


def receive(sqs, queue):
    (message,) = wait_for(lambda: sqs.receive_message(QueueUrl=queue, WaitTimeSeconds=1).get("Messages"))
    sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])
    return json.loads(message["Body"])


def test_servers_and_workers_keep_the_released_messages(sqs, start_server, child_engine, folder):
    """The test stands between the two, and hands each of them the release's messages."""
    work, relayed, outcomes = (
        sqs.create_queue(QueueName=f"{folder.name}-{each}")["QueueUrl"] for each in "abc"
    )
    with (folder / "worker.log").open("wb") as log:
        command = [MMS, "worker", folder / "double", "--job-queue", relayed, "--model-root", folder]
        worker = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | child_engine)
    try:
        server = start_server("--multi-model", "--http-workers", 1, "--job-queue", work, env=child_engine)
        job = {
            "model": "double",
            "attempts": 1,
            "output": str(folder / "out"),
            "item_list": {"items": [1, -2]},
        }
        job_id = server.post("/jobs", json=job).json()["job_id"]
        messages = {}
        released = messages if IS_RECORDING else read("sqs_messages")
        for _ in ("a good batch", "a bad batch", "the end"):
            batch = receive(sqs, work)
            number = batch["batch"]["number"]
            messages[f"batch {number}"] = masked(batch)
            varying = {key: batch["job"][key] for key in ("job_id", "created_time", "output", "sqs_url")}
            old = released[f"batch {number}"]
            send(sqs, relayed, old | {"job": old["job"] | varying, "replies": outcomes})
            messages[f"outcome {number}"] = masked(receive(sqs, outcomes))
            send(sqs, batch["replies"], released[f"outcome {number}"] | {"seconds": 0.5})
        report = ended(server, job_id)
    finally:
        worker.terminate()
        worker.wait(30)
    check_offered("sqs_messages", dict(sorted(messages.items())))
    assert [report["batch_metrics"][key] for key in ("succeeded", "given_up")] == [1, 1]
    assert [json.loads(each.read_text()) for each in folder.glob("out/*.json")] == [[2]]
