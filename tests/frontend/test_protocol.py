"""What the worker makes of raw requests, beside gunicorn's own gevent worker."""

import contextlib
import subprocess
import time
import zlib

import orjson
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.frontend.conftest import get, post
from tests.support.system import wait_for

CHUNKED = "Transfer-Encoding: chunked"
UPGRADE = ("Connection: Upgrade", "Upgrade: h2c")

ACCEPTED = {
    "plain": get("/a%20b/%C3%A9%zz?x=%20&y#z", "Host: h", "Empty:", "Padded: \t a b \t", "High: \xe9"),
    "two slashes": get("//a//b"),
    "absolute form": get("http://h:1/a?b", "Host: h:1"),
    "asterisk": get("*", method="OPTIONS"),
    "repeats": get("/", "A: 1", "a: 2"),
    "underscores": post("/", "X_A: 1", "X-A: 2", "Content_Length: 5"),
    "length": post("/", "Content-Length: 03 ", "Content-Type: a/b") + b"abc",
    "large": post("/", "Content-Length: 300000") + b"abc" * 100_000,
    "chunks": post("/", CHUNKED) + b"1;x=y\r\na\r\nA\r\n0123456789\r\n0\r\nT: 1\r\n\r\n",
    "upgrade": post("/", *UPGRADE, "Content-Length: 3") + b"abc",
    "upgrade with chunks": post("/", *UPGRADE, CHUNKED) + b"3\r\nabc\r\n0\r\n\r\n",
    "old keep-alive": get("/", "Connection: Keep-Alive", version="1.0"),
    "longest line": get("/" + "a" * 4080),
    "longest field": get("/", "A: " + "a" * 8185),
    "most fields": get("/", *["A: 1"] * 100),
    "stream": get("/stream"),
    "small unread body": post("/unread", "Content-Length: 3") + b"abc",
    "small unread chunks": post("/unread", CHUNKED) + b"3\r\nabc\r\n0\r\n\r\n",
}
REFUSED = {
    "long line": get("/" + "a" * 4081),
    "endless line": b"GET /" + b"a" * 9000,
    "long field": get("/", "A: " + "a" * 8186),
    "many fields": get("/", *["A: 1"] * 101),
    "many long fields": get("/", *["A: " + "a" * 100] * 101),
    "length and chunks": post("/", "Content-Length: 5", CHUNKED) + b"0\r\n\r\n",
    "chunks and length": post("/", CHUNKED, "Content-Length: 5") + b"0\r\n\r\n",
    "two lengths": post("/", "Content-Length: 1", "Content-Length: 1") + b"a",
    "signed length": post("/", "Content-Length: +1") + b"a",
    "empty length": post("/", "Content-Length:"),
    "twice chunked": post("/", CHUNKED, CHUNKED) + b"0\r\n\r\n",
    "not chunked": post("/", "Transfer-Encoding: identity"),
    "old chunks": post("/", CHUNKED, version="1.0") + b"0\r\n\r\n",
    "two hosts": get("/", "Host: a", "Host: b"),
    "two types": get("/", "Content-Type: a", "Content-Type: b"),
    "folded": get("/", "A: secret", " b"),
    "folded empty": get("/", "A:", " secret"),
    "space in name": get("/", "A : secret"),
    "no colon": get("/", "secret"),
    "nul": get("/", "A: secret\0"),
    "bare newline": get("/", "A: secret\nB: 2"),
    "bare return": get("/", "A: secret\rB: 2"),
    "version": get("/", version="2.0"),
    "no version": b"GET /\r\n\r\n",
    "no slash": get("a"),
    "not http": b"\x16\x03\x01\r\n\r\n",
    "expectation": get("/", "Expect: secret"),
    "chunk size": post("/", CHUNKED) + b"0x1\r\na\r\n0\r\n\r\n",
    "chunk overrun": post("/", CHUNKED) + b"1\r\nabc\r\n0\r\n\r\n",
    "chunk newline": post("/", CHUNKED) + b"1\na\r\n0\r\n\r\n",
    "framing trailer": post("/", CHUNKED) + b"0\r\nContent-Length: 1\r\n\r\n",
}


@pytest.fixture(scope="module")
def stock(start_echo):
    return start_echo(worker_class="gevent", graceful_timeout=1)


def exchange(server, pieces, count):
    with contextlib.closing(server.connect()) as client:
        for piece in pieces:
            client.send(piece)
            time.sleep(0.001)  # makes it likely that the pieces are read apart
        return [client.response() for _ in range(count)]


def parsed(responses):
    return [(status, orjson.loads(body) if body[:1] == b"{" else body) for status, body in responses]


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepts_what_the_stock_worker_does_and_stays_in_step(echo, stock, name):
    ours, theirs = (parsed(exchange(each, [ACCEPTED[name] + get("/next")], 2)) for each in (echo, stock))
    assert ours == theirs
    assert ours[1][1]["PATH_INFO"] == "/next"


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_what_the_stock_worker_does_in_json_and_closes(echo, stock, name):
    client = echo.connect(REFUSED[name] + get("/next"))
    status, body = client.json()
    assert status == stock.connect(REFUSED[name]).response()[0] >= 400
    assert "secret" not in body["error"] + echo.log.read_text()
    assert client.file.read() == b""


@seed(1)
@settings(max_examples=120, deadline=None, database=None)
@given(st.lists(st.sampled_from(sorted(ACCEPTED)), max_size=3), st.sampled_from(sorted(REFUSED)), st.data())
def test_where_requests_are_split_changes_nothing(echo, stock, accepted, refused, data):
    accepted = [name for name in accepted if name != "small unread chunks"]  # depends on promptness
    raw = b"".join(ACCEPTED[name] for name in accepted) + REFUSED[refused]
    cuts = sorted(data.draw(st.lists(st.integers(0, len(raw)), max_size=8)))
    pieces = [raw[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    ours, theirs = exchange(echo, pieces, len(accepted) + 1), exchange(stock, [raw], len(accepted) + 1)
    assert parsed(ours[:-1]) == parsed(theirs[:-1])
    assert ours[-1][0] == theirs[-1][0]


@pytest.mark.parametrize("pieces", [[b"\r\n"], [b"\r", b"\n"], [b"\r\n\r\n", b"\r\n"]])
def test_empty_lines_before_a_request_are_ignored(echo, pieces):
    first = pieces[0] + post("/", "Content-Length: 1") + b"a" + pieces[0]
    replies = parsed(exchange(echo, [first, *pieces[1:], get("/next")], 2))
    assert [(status, body["PATH_INFO"]) for status, body in replies] == [(200, "/"), (200, "/next")]


def test_an_extra_empty_line_leaves_the_connection_idle(start_echo):
    client = start_echo(client_timeout=0.1, keepalive=1).connect(get("/") + b"\r\n")
    assert client.response()[0] == 200
    assert client.file.read() == b""  # A request that had begun would get 408.


def test_a_full_url_overrules_the_host_header(echo):
    assert echo.connect(get("http://user@a:1/", "Host: b")).json()[1]["HTTP_HOST"] == "a:1"


@pytest.mark.parametrize("target", ["/", "/stream?endless"])
def test_head_has_no_body(echo, target):
    client = echo.connect(get(target, method="HEAD") + get("/next"))
    assert client.response(head=True)[0] == 200
    assert client.json()[1]["PATH_INFO"] == "/next"


@pytest.mark.parametrize("raw", [get("/stream", version="1.0"), get("/stream", "Connection: close")])
def test_closes_when_the_client_expects_it(echo, raw):
    client = echo.connect(raw)
    assert client.response() == (200, b"onetwo")
    assert (client.headers["Connection"], client.file.read()) == ("close", b"")


def test_continue_is_sent_only_if_the_body_is_read(echo):
    fields = ("Expect: 100-continue", "Content-Length: 3")
    client = echo.connect(post("/", *fields))
    assert client.response()[0] == 100
    client.send(b"abc" + post("/unread", *fields))
    assert client.json()[1]["crc"] == zlib.crc32(b"abc")
    assert (client.response()[0], client.headers["Connection"]) == (413, "close")


def test_curl_may_offer_http2(echo):
    command = ["curl", "-sS", "--noproxy", "*", "--http2", "-d", "abc", f"http://127.0.0.1:{echo.port}/"]
    seen = orjson.loads(subprocess.check_output(command, timeout=20))
    assert (seen["HTTP_UPGRADE"], seen["size"]) == ("h2c", 3)


def test_an_early_answer_survives_a_large_upload(echo):
    client = echo.connect(post("/unread", "Content-Length: 30000000") + bytes(30_000_000))
    assert (client.response()[0], client.headers["Connection"]) == (413, "close")


def test_a_small_body_may_follow_its_answer(echo):
    client = echo.connect(post("/unread", "Content-Length: 3"))
    assert client.response()[0] == 413
    client.send(b"abc" + get("/next"))
    assert client.json()[1]["PATH_INFO"] == "/next"


@pytest.mark.parametrize("field", ["A=x%0D%0AB:%20y", "A=x%0A", "A=%00", "A=%E2%82%AC", "A%0D%0AB=y"])
def test_a_header_cannot_split_the_response(echo, field):
    client = echo.connect(get(f"/header?{field}"))
    status, body = client.json()
    assert (status, client.headers["A"], client.headers["B"]) == (500, None, None)
    assert "HTTP does not allow" in body["error"]


def test_a_broken_stream_has_no_last_chunk(echo):
    closed = echo.state()["closed"]
    assert echo.connect(get("/stream?broken")).file.read().endswith(b"3\r\ntwo\r\n")
    assert "GET '/stream' broke off: 'the model\\ndied'\n" in echo.log.read_text()
    assert echo.state()["closed"] == closed + 1
    with pytest.raises(ConnectionResetError):
        echo.connect(get("/stream?broken", version="1.0")).file.read()


def test_a_stream_is_closed_when_its_client_leaves(echo):
    closed = echo.state()["closed"]
    client = echo.connect(get("/stream?endless"))
    client.file.read(1000)
    client.close()
    wait_for(lambda: echo.state()["closed"] == closed + 1)
