import json
import subprocess
import time

import boto3
import psutil
import pytest

from tests.jobs.support import calls, doubler, ended, items, report, results, submit
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import MMS, wait_for


@pytest.fixture
def start_worker(tmp_path):
    started = []

    def start(*flags):
        with (tmp_path / "workers.log").open("ab") as log:
            started.append(subprocess.Popen([MMS, "worker", *map(str, flags)], stdout=log, stderr=log))
        return started[-1]

    yield start
    for worker in started:
        worker.terminate()
        worker.wait(30)
    if started:
        print((tmp_path / "workers.log").read_text())


def test_two_workers_share_a_job_in_s3_and_one_is_killed(
    bucket, s3_endpoint, start_server, start_worker, tmp_path
):
    sqs = boto3.client("sqs", endpoint_url=s3_endpoint)
    queue = sqs.create_queue(QueueName=f"{bucket.name}.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
    dead = sqs.create_queue(QueueName=f"{bucket.name}-dead")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=dead, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    bucket.put({"in/a.jsonl": b"1\r\n2\r\n3\r\n", "in/b.jsonl": b"-4\n5\n6", "in/notes.txt": b"no JSON"})
    flags = ("--job-queue", queue, "--allow-url", f"s3://{bucket.name}", "--job-visibility", 2)
    workers = [start_worker(doubler(tmp_path / name), *flags) for name in "ab"]
    server = start_server("--multi-model", "--http-workers", 1, *flags)
    (tmp_path / "gate").touch()
    job = submit(
        server,
        model="double",
        config={"folder": tmp_path, "hold": 2},
        delimited_files={"s3_paths": [f"s3://{bucket.name}/in/"], "includes": ["*.jsonl"]},
        output=f"s3://{bucket.name}/out",
        sqs_dead_letter_queue={"arn": arn, "max_receive_count": 2},
    )
    wait_for((tmp_path / "held").exists)
    held_at = time.monotonic()
    wait_for(lambda: report(server, job)["batches_in_queue"] == 1 and time.monotonic() > held_at + 3)
    [call] = calls(tmp_path, "00000002")  # renewal has kept it from the idle worker
    owners = [each.pid for each in psutil.Process(int(call.split()[1])).parents()]
    [victim] = [each for each in workers if each.pid in owners]
    victim.kill()
    wait_for(lambda: len(calls(tmp_path, "00000002")) == 2, "the other worker to take over")
    (tmp_path / "gate").unlink()

    found = ended(server, job)
    assert found["status"] == "status_completed_with_failures"
    assert [found["batch_metrics"][key] for key in ("succeeded", "failed", "given_up")] == [5, 2, 1]
    assert "-4 is negative" in found["failed_batches"][0]["error"]
    [letter] = sqs.receive_message(QueueUrl=dead, MaxNumberOfMessages=10)["Messages"]
    assert json.loads(letter["Body"])["batch"] == {"number": 4, "items": "[-4]"}
    pages = bucket.client.get_paginator("list_objects_v2").paginate(Bucket=bucket.name, Prefix="out/")
    outputs = [
        bucket.client.get_object(Bucket=bucket.name, Key=key) for key in pages.search("Contents[].Key")
    ]
    assert [json.load(each["Body"]) for each in outputs] == [[2], [4], [6], [10], [12]]
    assert len(calls(tmp_path, "complete")) == 1
    wait_for(lambda: "QueueUrls" not in sqs.list_queues(QueueNamePrefix=f"mms-replies-{job}"))


def new_queue(bucket, s3_endpoint, **attributes):
    sqs = boto3.client("sqs", endpoint_url=s3_endpoint)
    return sqs.create_queue(QueueName=bucket.name, Attributes=attributes)["QueueUrl"]


def test_what_sqs_refuses_every_time_ends_the_job(aws_proxy, bucket, s3_endpoint, start_server):
    queue = new_queue(bucket, s3_endpoint, MaximumMessageSize="2048")
    server = start_server("--multi-model", "--http-workers", 1, "--job-queue", queue)
    large = {"model": "m", "config": {"a": "x" * 3000}, **items([1])}
    assert "MaximumMessageSize is 2048" in error_of(server.post("/jobs", json=large), 400)
    assert "lower batch_size" in ended(server, submit(server, model="m", **items(["x" * 3000])))["error"]
    aws_proxy.fault = lambda action, body: (400, "KmsAccessDenied") if action == "SendMessage" else None
    found = ended(server, submit(server, model="m", **items([1])))
    assert (found["status"], "KmsAccessDenied" in found["error"]) == ("status_enqueue_failed", True)


def test_a_new_queue_and_characters_that_sqs_forbids(
    aws_proxy, bucket, s3_endpoint, start_server, start_worker, tmp_path
):
    created = []

    def fault(action, body):
        if action == "CreateQueue":
            created.append(time.monotonic())
        elif b"mms-replies" in body and action != "SendMessage" and time.monotonic() < created[0] + 1.5:
            return 400, "QueueDoesNotExist"
        elif "\uffff" in json.loads(body).get("MessageBody", ""):
            return 400, "InvalidMessageContents"
        return None

    aws_proxy.fault = fault
    flags = ("--job-queue", new_queue(bucket, s3_endpoint), "--model-root", "/")
    source = "def handle(data, context): return data and [data[0]['body']['instances']]"
    start_worker(f"m={write_files(tmp_path / 'm', {'handler.py': source})}", *flags)
    server = start_server("--multi-model", "--http-workers", 1, *flags)
    (tmp_path / "in.jsonl").write_text('"\uffff"')
    job = submit(
        server, model="m", output=tmp_path / "out", delimited_files={"paths": [tmp_path / "in.jsonl"]}
    )
    assert ended(server, job)["status"] == "status_succeeded"
    assert results(tmp_path / "out") == [["\uffff"]]


def test_a_broken_read_of_s3_is_repeated(aws_proxy, bucket, start_server, tmp_path):
    bucket.put({"in.jsonl": b"1\n2\n"})
    faults = iter([None, "cut", "cut"])  # The first GET is the listing.
    aws_proxy.fault = lambda action, body: next(faults, None) if action == "GET" else None
    server = start_server("--multi-model", "--http-workers", 1, "--allow-url", f"s3://{bucket.name}")
    server.load("double", doubler(tmp_path))
    source = {"paths": [f"s3://{bucket.name}/in.jsonl"]}
    job = submit(server, output=tmp_path / "out", config={"folder": tmp_path}, delimited_files=source)
    assert ended(server, job)["status"] == "status_succeeded"
    assert (results(tmp_path / "out"), list(faults)) == ([[2], [4]], [])
