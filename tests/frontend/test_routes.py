"""What the table of inference routes shares with falcon's routes."""

import pytest

from tests.support.server import error_of


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/invocations", {"POST"}),
        ("/models/m/invoke", {"POST", "PUT"}),
        ("/predictions/m", {"GET", "POST", "PUT"}),
        ("/ping", {"GET", "HEAD", "POST"}),
    ],
)
def test_other_methods_are_told_what_is_allowed(server, path, allowed):
    refused, options = server.request("PATCH", path), server.request("OPTIONS", path)
    assert error_of(refused, 405) == "Method Not Allowed"
    assert set(refused.headers["Allow"].split(", ")) == allowed | {"OPTIONS"}
    assert (options.status_code, set(options.headers["Allow"].split(", "))) == (200, allowed)


@pytest.mark.parametrize("path", ["/models/m/invoke", "/models/absent/invoke", "/models", "/nowhere"])
def test_every_reply_has_the_callers_request_id_or_a_new_one(server, evaluating, path):
    server.load("m", evaluating)

    def id_of(headers):
        return server.post(path, data="1", headers=headers).headers["X-Request-Id"]

    assert [id_of({"X-Request-Id": each}) for each in ("a", "b")] == ["a", "b"]
    made = {id_of({}), id_of({}), id_of({"X-Request-Id": "x" * 201})}
    assert len(made) == 3
    assert all(0 < len(each) < 100 for each in made)


@pytest.mark.parametrize("path", ["/models/absent", "/workflows/absent", "/jobs/absent", "/logs?limit=x"])
def test_a_management_error_has_the_keys_of_other_servers(server, path):
    reply = server.get(path)
    body = reply.json()
    assert (body["code"], body["type"], body["message"]) == (reply.status_code, reply.reason, body["error"])


def test_a_foreign_host_is_refused_on_every_request_of_a_connection(server, evaluating):
    server.load("m", evaluating)
    for host, status in [("localhost", 200), ("evil.example", 403), ("localhost", 200)]:
        assert server.invoke("m", data="1", headers={"Host": host}).status_code == status
