"""A 404 for a model names the loaded ones that the caller may have meant."""

import grpc
import pytest

from mms.client import similar
from mms.client.similar import SimilarNames
from tests.jobs.support import items
from tests.support.server import error_of
from tests.support.system import free_ports

HINTED = "Model chrun is not loaded yet. Loaded models with a similar name: churn."


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("resnt50", ("resnet50", "resnet18")),
        ("RESNET18", ("resnet18", "resnet50")),
        ("sentiment", ("sentiment-english-large-v2",)),
        ("dlb", ("dbl",)),
        ("resnet50", ()),
        ("zebra", ()),
    ],
)
def test_the_nearest_come_first(asked, expected):
    assert SimilarNames(["dbl", "resnet18", "resnet50", "sentiment-english-large-v2"]).to(asked) == expected


@pytest.mark.parametrize("asked", ["tenat-1234-churn", "tenant-1234-chrun", "xenant-1234-churn"])
@pytest.mark.parametrize("padding", ["", "a" * 115])
def test_among_thousands_only_a_few_are_compared(asked, padding, monkeypatch):
    compared, likeness = [], similar._likeness
    monkeypatch.setattr(similar, "_likeness", lambda *pair: compared.append(pair) or likeness(*pair))
    names = SimilarNames(f"{padding}tenant-{number}-churn{padding}" for number in range(4000))
    assert names.to(padding + asked + padding)[0] == f"{padding}tenant-1234-churn{padding}"
    assert len(compared) <= 32


def test_every_route_adds_them(server, evaluating, tmp_path):
    server.load("churn", evaluating)
    job = {"model": "chrun", "output": str(tmp_path), **items([1])}
    for reply in [
        *map(server.post, ["/models/chrun/invoke", "/predictions/chrun", "/invocations?model_name=chrun"]),
        server.post("/endpoints/e/invocations", headers={"X-Amzn-SageMaker-Target-Model": "chrun.tar.gz"}),
        *(server.request(method, "/models/chrun") for method in ("GET", "PUT", "DELETE")),
        *map(server.get, ["/workflows/chrun", "/workflows/chrun/feedback"]),
        server.post("/jobs", json=job),
    ]:
        assert (error_of(reply, 404), reply.json()["similar_models"]) == (HINTED, ["churn"])
    assert server.post("/v1/models/chrun:predict").json() == {
        "error": "Servable not found for request: Latest(chrun)",
        "similar_models": ["churn"],
    }
    assert server.invoke("zebra").json() == {"error": "Model zebra is not loaded yet."}
    assert "similar" not in server.post("/predictions/churn/9").text
    assert "churn" not in server.invoke("chrun", headers={"Origin": "http://other.example"}).text
    server.unload("churn")
    assert "churn" not in server.invoke("chrun").text


@pytest.mark.parametrize(
    ("env", "anybody", "operator"),
    [
        ({}, True, True),
        ({"MMS_TOKEN": "secret"}, False, True),
        ({"SAGEMAKER_MULTI_MODEL": "true"}, False, False),
    ],
)
def test_only_callers_who_may_list_models_get_them(start_server, evaluating, env, anybody, operator):
    port, token = free_ports(1)[0], {"Authorization": "Bearer secret"}
    server = start_server("--multi-model", "--http-workers", 1, "--grpc-port", port, env=env)
    assert server.post("/models", json={"model_name": "churn", "url": str(evaluating)}, headers=token).ok
    assert ("churn" in error_of(server.invoke("chrun"), 404)) == anybody
    assert ("churn" in server.get("/v1/models/chrun").text) == anybody
    assert ("churn" in error_of(server.invoke("chrun", headers=token), 404)) == operator
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel, pytest.raises(grpc.RpcError) as raised:
        status_of_chrun = b"\n\x07\n\x05chrun"
        channel.unary_unary("/tensorflow.serving.ModelService/GetModelStatus")(status_of_chrun, timeout=60)
    assert raised.value.details() == (HINTED if anybody else "Model chrun is not loaded yet.")
