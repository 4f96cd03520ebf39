"""boto3's `sagemaker-runtime` client against a local server."""

import shutil

import boto3
import botocore.config
import pytest
from botocore.exceptions import ClientError, EventStreamError

from tests.support.packing import pack_tar, write_files

HANDLER = """
    import pathlib, time
    from mms.service import PredictionException
    def parts(gate):
        yield "first"
        while not pathlib.Path(gate).exists():
            time.sleep(0.01)
        raise ValueError("too late")
    def refuse(context, value):
        context.set_response_status(422)
        return value
    def fail():
        raise PredictionException("not today", 418)
    def handle(data, context):
        return data and [eval(data[0]["body"])]
    WHO = "{who}"
"""


def client_of(server):
    config = botocore.config.Config(retries={"max_attempts": 0}, proxies={})
    return boto3.client("sagemaker-runtime", endpoint_url=server.url, config=config)


def handler(who):
    return {"handler.py": HANDLER.format(who=who)}


@pytest.fixture(scope="module")
def client(start_lasting_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("boto")
    write_files(folder / "store/m", handler("m"))
    pack_tar(write_files(folder / "secret/model", handler("secret")), folder / "secret/model.tar.gz")
    shutil.rmtree(folder / "secret/model")
    write_files(folder / "store/m/part", handler("part"))
    for team in "ab":
        (folder / "store/team" / team).mkdir(parents=True)
        pack_tar(write_files(folder / team, handler(team)), folder / "store/team" / team / "model.tar.gz")
    (folder / "store/team/out").symlink_to(folder / "secret")
    server = start_lasting_server("--store", folder / "store", env={"MMS_MODEL_ROOT": str(folder / "store")})
    yield client_of(server)
    server.stop()


def invoke(client, body, endpoint="any", **target):
    reply = client.invoke_endpoint(EndpointName=endpoint, Body=body, ContentType="text/plain", **target)
    return reply["Body"].read().decode()


def stream(client, body, endpoint="m", **more):
    return client.invoke_endpoint_with_response_stream(
        EndpointName=endpoint, Body=body, ContentType="text/plain", **more
    )


def failure(call, *arguments, **options):
    with pytest.raises(ClientError) as caught:
        call(*arguments, **options)
    return caught.value.response


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        ("fail()", 418, "not today"),
        ("refuse(context, {'error': 'mine'})", 422, "mine"),
        ("refuse(context, ['listed'])", 422, '["listed"]'),
        ("refuse(context, b'\\xff odd')", 422, "\ufffd odd"),
    ],
)
def test_an_error_has_its_message_and_on_the_streaming_route_is_a_model_error(client, body, status, text):
    plain, streamed = failure(invoke, client, body, "m"), failure(stream, client, body)
    assert (plain["ResponseMetadata"]["HTTPStatusCode"], plain["Error"]["Message"]) == (status, text)
    assert (streamed["Error"]["Code"], streamed["OriginalStatusCode"]) == ("ModelError", status)
    assert streamed["Error"]["Message"] == text


def test_an_unknown_endpoint_is_named(client):
    assert "Set TargetModel" in failure(invoke, client, "1")["Error"]["Message"]
    error = failure(stream, client, "1", "absent")["Error"]
    assert (error["Code"], "absent" in error["Message"]) == ("ValidationError", True)


def test_a_stream_arrives_in_parts_and_can_fail_late(client, tmp_path):
    events = iter(stream(client, f"parts({str(tmp_path / 'go')!r})")["Body"])
    assert next(events) == {"PayloadPart": {"Bytes": b"first"}}
    (tmp_path / "go").touch()
    with pytest.raises(EventStreamError, match="too late"):
        next(events)


def test_a_whole_reply_is_streamed_with_the_types_passed_on(client):
    reply = stream(client, "[context.get_request_header(0, 'accept')]", Accept="text/csv")
    assert reply["ContentType"] == "application/json"
    assert [each["PayloadPart"]["Bytes"] for each in reply["Body"]] == [b'["text/csv"]']
    parts = [each["PayloadPart"]["Bytes"] for each in stream(client, "bytes(25 * 2**20)")["Body"]]
    assert sum(map(len, parts)) == 25 * 2**20


def test_nested_targets_are_told_apart_by_their_whole_path(client):
    targets = ("team/a/model.tar.gz", "/team/b/model.tar.gz", "/m")
    assert [invoke(client, "WHO", TargetModel=each) for each in targets] == ["a", "b", "m"]


@pytest.mark.parametrize(
    ("target", "status"),
    [
        ("../secret/model", 400),
        ("team/../../secret/model", 400),
        ("team..out..model", 503),
        ("team/c/model", 404),
        ("m/part", 404),
    ],
)
def test_a_target_cannot_leave_the_store(client, target, status):
    assert failure(invoke, client, "WHO", TargetModel=target)["ResponseMetadata"]["HTTPStatusCode"] == status


def test_a_nested_target_in_a_bucket(start_server, bucket, tmp_path):
    archive = pack_tar(write_files(tmp_path / "m", handler("deep")), tmp_path / "m.tar.gz")
    bucket.put({f"models/team/{each}": archive.read_bytes() for each in ("a/model.tar.gz", "b/model.tgz")})
    server = start_server("--store", f"s3://{bucket.name}/models")
    assert invoke(client_of(server), "WHO", TargetModel="team/a/model") == "deep"
    assert [each["modelName"] for each in server.get("/store").json()["models"]] == ["team", "team..a..model"]
    assert invoke(client_of(server), "WHO", TargetModel="team/b/model.tgz") == "deep"
