"""Routes and HTTP, with a handler that echoes in place of the engine."""

import contextlib
import gzip
import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mms.core.errors import Error, InvalidArgument
from mms.core.tfs_routes import Route, parse_route
from mms.engine.http_server import RestServer
from tests.support.system import is_listening

PREDICT = "/v1/models/m:predict"
HEAD = f"POST {PREDICT} HTTP/1.1\r\n".encode()


def echo(route, body, deadline):
    if body == b"refuse":
        raise InvalidArgument("refused")
    if body == b"bug":
        raise KeyError("oops")
    return body


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(handle=echo, timeout_s=30, **options):
            server = RestServer(handle, "127.0.0.1", 0, timeout_s=timeout_s, threads=1, **options)
            stack.callback(server.close)
            server.start()
            return server

        yield start


def call(server, body=None, method="POST", path=PREDICT, headers=()):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)) as client:
        client.request(method, path, body, dict(headers))
        reply = client.getresponse()
        return reply.status, reply.read()


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def exchange(server, raw):
    with connect(server) as client, client.makefile("rb") as stream:
        client.sendall(raw)
        client.shutdown(socket.SHUT_WR)
        return stream.read()


@pytest.mark.parametrize(
    "route",
    [
        Route("a/b:c é?", verb="status"),
        Route("m", 0, verb="metadata"),
        Route("m", label="a/b", verb="regress"),
    ],
)
def test_routes_round_trip(route):
    assert parse_route(route.method, route.path) == route


@pytest.mark.parametrize(
    ("method", "path", "message"),
    [
        ("GET", "/v1/models", "Missing model name in request."),
        ("GET", "/v1/models/m/", "Malformed request: GET /v1/models/m/"),
        ("POST", "/v1/models/m", "Malformed request"),
        ("PUT", PREDICT, "Malformed request"),
        ("POST", PREDICT + "?a=1", "Malformed request"),
        pytest.param("GET", "/v1/models/m/versions/" + "9" * 5000, "Failed to convert version", id="huge"),
    ],
)
def test_bad_routes(method, path, message):
    with pytest.raises(Error, match=message) as caught:
        parse_route(method, path)
    assert caught.value.status == 400


def test_errors_are_json(serve):
    server = serve()
    assert call(server, b"refuse") == (400, b'{"error":"refused"}')
    assert call(server, b"bug") == (500, b'{"error":"KeyError: \'oops\'"}')
    assert call(server, method="GET", path="/") == (404, b'{"error":"No such route: GET /"}')


def test_pipelined_plain_and_chunked_requests_share_a_connection(serve):
    chunked = HEAD + b"Transfer-Encoding: chunked\r\n\r\n1;x=y\r\nt\r\n2\r\nwo\r\n0\r\nA: b\r\n\r\n"
    replies = exchange(serve(), chunked + HEAD + b"Content-Length: 3\r\n\r\none").split(b"HTTP/1.1 200 OK")
    assert [reply[-3:] for reply in replies] == [b"", b"two", b"one"]


def test_expect_continue(serve):
    with connect(serve()) as client:
        client.sendall(HEAD + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert client.recv(1000) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(b"hi")
        assert client.recv(1000).endswith(b"\r\n\r\nhi")


@pytest.mark.parametrize(
    "head",
    [
        HEAD + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\n",
        HEAD.replace(b"\r", b"") + b"Content-Length: 2\n\n",
        b"\r\n" + HEAD.replace(b"1.1", b"1.0") + b"content-length:2 \r\n\r\n",
    ],
    ids=["upgrade", "bare line feeds", "HTTP/1.0"],
)
def test_other_clients_heads_are_read(serve, head):
    reply = exchange(serve(), head + b"hi")
    assert reply.startswith(b"HTTP/1.1 200 OK") and reply.endswith(b"\r\n\r\nhi")


@pytest.mark.parametrize(
    ("raw", "status", "message"),
    [
        (b"hello\r\n", 400, "Malformed HTTP request line: hello"),
        (b"GET / HTTP/2.0\r\n", 400, "Malformed HTTP request line"),
        (HEAD + b"no colon\r\n", 400, "Malformed HTTP header: no colon"),
        (HEAD + b"Content-Length: -1\r\n\r\n", 400, "Malformed Content-Length: -1"),
        (HEAD + b"Content-Length: %019d\r\n\r\n" % 1, 400, "Malformed Content-Length"),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n", 400, "Malformed chunk"),
        (HEAD + b"Transfer-Encoding: br\r\n\r\n", 501, "Unsupported Transfer-Encoding: br"),
        pytest.param(HEAD + b"A: b\r\n" * 101, 431, "more than 100 headers", id="many headers"),
        pytest.param(HEAD + b"A: ".ljust(2**14, b"b"), 431, "longer than 16384 bytes", id="long line"),
    ],
)
def test_malformed_http(serve, raw, status, message):
    head, body = exchange(serve(), raw).split(b"\r\n\r\n")
    assert int(head.split()[1]) == status
    assert message in json.loads(body)["error"]


def test_gzip_is_inflated_and_bad_gzip_is_an_empty_body(serve):
    server = serve()
    bodies = [
        gzip.compress(b"hi"),
        gzip.compress(b"hi")[:-4],
        b"hi",
        gzip.compress(bytes(100 * 2**20 + 1), 1),
    ]
    assert [call(server, body, headers={"Content-Encoding": "gzip"})[1] for body in bodies] == [
        b"hi",
        b"",
        b"",
        b"",
    ]


def test_idle_connections_give_way(serve):
    server = serve(max_connections=4)
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(10)]
        assert call(server, b"hi") == (200, b"hi")
        assert idle[0].recv(1) == b""


def test_more_clients_than_threads(serve):
    server, bodies = serve(), [b"%d" % number for number in range(100)]
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda body: call(server, body)[1], bodies)) == bodies


def test_busy_threads_time_out_inference_but_not_status(serve):
    entered, done = threading.Event(), threading.Event()

    def handle(route, body, deadline):
        if route.verb == "predict":
            entered.set()
            done.wait(30)
        return b"{}"

    server = serve(handle, timeout_s=0.05)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call, server)
        assert entered.wait(30)
        statuses = call(server)[0], call(server, method="GET", path="/v1/models/m")[0]
        done.set()
    assert statuses == (504, 200)


def test_cors_preflight(serve):
    raw = f"OPTIONS {PREDICT} HTTP/1.1\r\nOrigin: http://localhost\r\n\r\n".encode()
    assert b"Access-Control-Allow-Origin: *" in exchange(serve(cors=True), raw)
    assert b"Access-Control" not in exchange(serve(), raw)


def test_metrics_count_requests(serve):
    server = serve(metrics_path="/metrics")
    for body in (b"a", b"b", b"refuse"):
        call(server, body)
    text = call(server, method="GET", path="/metrics")[1].decode()
    count, latency = ":tensorflow:serving:request_count", ":tensorflow:serving:request_latency"
    lines = text.splitlines()
    assert {line.split("{")[0] for line in lines if not line.startswith("#")} == {
        count,
        *(f"{latency}_{suffix}" for suffix in ("bucket", "sum", "count")),
    }
    assert {
        f"# TYPE {count} counter",
        f'{count}{{model_name="m",status="OK"}} 2.0',
        f'{count}{{model_name="m",status="INVALID_ARGUMENT"}} 1.0',
        f'{latency}_bucket{{API="predict",entrypoint="REST",le="+Inf",model_name="m"}} 2.0',
    } <= set(lines)


def test_made_up_names_add_a_bounded_number_of_series(serve):
    server = serve(metrics_path="/metrics")
    for number in range(103):
        call(server, b"refuse", path=f"/v1/models/m{number}:predict")
    text = call(server, method="GET", path="/metrics")[1].decode()
    assert text.count("request_count{") == 101
    assert 'request_count{model_name="",status="INVALID_ARGUMENT"} 3.0' in text


def test_the_port_is_exclusive_until_closed(serve):
    server = serve()
    with pytest.raises(OSError, match="in use"):
        RestServer(echo, "127.0.0.1", server.port, timeout_s=1, threads=1)
    server.close()
    assert not is_listening(server.port)
