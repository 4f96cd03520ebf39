import json
import subprocess
import time

import boto3
import psutil
import pytest

from tests.jobs.support import calls, doubler, ended, report, submit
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
