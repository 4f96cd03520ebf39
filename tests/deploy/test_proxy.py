"""The proxy in front of three servers that share a store."""

import contextlib
import json
import random
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import psutil
import pytest

from tests.deploy.proxy import Proxy, can_resolve, require_nginx
from tests.support.faults import traffic, wait_for_more
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import free_ports, wait_for

HANDLER = """
    import os, pathlib, time
    def handle(data, context):
        if not data:
            return None
        order = data[0]["body"]
        if "runs" in order:
            with open(order["runs"], "a") as runs:
                print(os.environ["POD"], file=runs)
        while order.get("hang_on") == os.environ["POD"]:
            time.sleep(0.01)
        context.set_response_status(order.get("status", 200))
        return [{"pod": os.environ["POD"], "id": context.get_request_id()}]
"""
MODELS = [f"model-{number}.v1" for number in range(6)]
OPERATOR = {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def start_pod(start_lasting_server, tmp_path_factory):
    require_nginx()
    store = tmp_path_factory.mktemp("store")
    for name in MODELS:
        write_files(store / name, {"handler.py": HANDLER})
    started = []

    def start(pod):
        env = {"POD": pod, "MMS_STORE": str(store), "MMS_TOKEN": "secret", "MMS_HTTP_WORKERS": "1"}
        started.append(start_lasting_server(env=env, wait=False))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture(scope="module")
def pods(start_pod):
    servers = {pod: start_pod(pod) for pod in ("mms-server-0", "mms-server-1", "mms-server-2")}
    for server in servers.values():
        server.wait_until_healthy()
    return servers


@pytest.fixture
def start_proxy(tmp_path_factory):
    require_nginx()
    started = []

    def start(servers):
        ports = {pod: server.port for pod, server in servers.items()}
        started.append(proxy := Proxy(tmp_path_factory.mktemp("nginx"), ports))
        proxy.wait_until_healthy()
        return proxy

    yield start
    for proxy in started:
        proxy.stop()


@pytest.fixture
def proxy(pods, start_proxy):
    return start_proxy(pods)


def invoke(proxy, name, **order):
    return proxy.request("POST", f"/models/{name}/invoke", json=order)


def owner(proxy, name):
    reply = invoke(proxy, name)
    assert reply.status_code == 200, reply.text
    return reply.json()["pod"]


def tried(proxy, method, path, headers=()):
    """The addresses that nginx sent a request to, by its log."""
    mark = proxy.request(method, path, json={}, headers=dict(headers)).headers["X-Request-Id"]
    line = wait_for(lambda: [each for each in proxy.log.splitlines() if mark in each], "the log")[0]
    return json.loads(line)["servers"].split(", ")


def ring(proxy):
    """Where each of many names is sent. They are not in the store, so nothing loads."""
    return [tried(proxy, "POST", f"/predict/absent-{number}")[-1] for number in range(40)]


def test_each_model_is_warm_on_one_server_whatever_the_route(pods, proxy):
    target = "X-Amzn-SageMaker-Target-Model"
    for name in MODELS:
        home = [f"127.0.0.1:{pods[owner(proxy, name)].port}"]
        for call in [
            ("POST", f"/predictions/{name}"),
            ("PUT", f"/predictions/{name}/1"),
            ("POST", f"/predict/{name}"),
            ("POST", f"/v1/models/{name}:predict"),
            ("GET", f"/v1/models/{name}/metadata"),
            ("POST", f"/v2/models/{name}/generate"),
            ("POST", f"/endpoints/{name}/invocations"),
            ("POST", f"/endpoints/{name}/invocations-response-stream"),
            ("POST", f"/invocations?x=1&model_name={name}"),
            ("POST", "/endpoints/any/invocations", {target: name}),
            ("POST", "/endpoints/any/invocations", {target: f"{name}.tar.gz"}),
            ("GET", f"/models/{name}", OPERATOR),
        ]:
            assert tried(proxy, *call) == home, call
    warm = [name for server in pods.values() for name in server.get("/models", headers=OPERATOR).json()]
    assert sorted(name for name in warm if name in MODELS) == sorted(MODELS)


def test_every_proxy_spreads_the_models_alike(pods, proxy, start_proxy):
    places = ring(proxy)
    assert len(set(places)) == len(pods)
    assert ring(start_proxy(dict(reversed(pods.items())))) == places


def test_a_pod_that_leaves_dns_and_returns_elsewhere_moves_only_its_own_models(pods, proxy, start_pod):
    if not can_resolve():
        pytest.skip("nginx before 1.27.3 cannot follow DNS; `make check-deploy` runs this")
    pod, before, ports = "mms-server-0", ring(proxy), proxy.dns.pods
    old = f"127.0.0.1:{ports[pod]}"
    probe = f"/predict/absent-{before.index(old)}"
    proxy.dns.pods = {name: port for name, port in ports.items() if name != pod}
    wait_for(lambda: tried(proxy, "POST", probe) != [old], "the pod to be dropped")
    assert all(was in (old, now) for was, now in zip(before, ring(proxy), strict=True))

    replacement = start_pod(pod)
    replacement.wait_until_healthy()
    proxy.dns.pods = ports | {pod: replacement.port}
    new = f"127.0.0.1:{replacement.port}"
    wait_for(lambda: tried(proxy, "POST", probe) == [new], "the pod to be found")
    assert ring(proxy) == [new if each == old else each for each in before]


@pytest.mark.parametrize("status", [502, 503])
def test_a_models_own_error_is_not_retried(proxy, tmp_path, status):
    reply = invoke(proxy, MODELS[0], status=status, runs=str(tmp_path / "runs"))
    assert reply.status_code == status
    assert (tmp_path / "runs").read_text().split() == [reply.json()["pod"]]


def test_the_handler_and_the_caller_see_one_request_id(proxy):
    made = invoke(proxy, MODELS[0])
    assert made.json()["id"] == made.headers["X-Request-Id"]
    given = proxy.request("POST", f"/predict/{MODELS[0]}", json={}, headers={"X-Request-Id": "mine"})
    assert given.json()["id"] == given.headers["X-Request-Id"] == "mine"


def test_a_reply_streams(start_proxy):
    """The server is a stand-in, because only a model that needs TensorFlow can stream."""
    received = threading.Event()

    class Streamer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nfirst\n")
            if self.path != "/ping" and received.wait(10):
                self.wfile.write(b"last\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Streamer) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        proxy = start_proxy({"mms-server-0": SimpleNamespace(port=server.server_port)})
        lines = proxy.request("GET", "/predict/m", stream=True).iter_lines()
        assert next(lines) == b"first"
        received.set()
        assert list(lines) == [b"last"]
        server.shutdown()


def test_a_large_body_passes(proxy):
    assert invoke(proxy, MODELS[0], padding="x" * 5_000_000).status_code == 200


def test_connections_to_the_servers_are_kept(pods, proxy):
    server = pods[owner(proxy, MODELS[0])]
    kept = [
        connection
        for process in server.descendants()
        for connection in process.net_connections()
        if connection.laddr.port == server.port and connection.status == psutil.CONN_ESTABLISHED
    ]
    assert kept


def test_management_needs_the_token(proxy):
    assert "token" in error_of(proxy.request("GET", "/models"), 401)
    assert proxy.request("GET", "/models", headers=OPERATOR | {"Origin": proxy.url}).ok


def test_the_proxys_own_errors_are_json(tmp_path):
    require_nginx()
    proxy = Proxy(tmp_path, {"mms-server-0": free_ports(1)[0]})
    try:
        proxy.wait_until_listening()
        assert "no reply" in error_of(invoke(proxy, MODELS[0]), 502)
        assert "larger" in error_of(proxy.request("POST", "/", headers={"Content-Length": "9" * 10}), 413)
        assert "oversized" in error_of(proxy.request("GET", "/ping", headers={"X": "x" * 9000}), 400)
        assert "oversized" in error_of(proxy.request("GET", "/" + "x" * 9000), 414)
    finally:
        proxy.stop()


def test_no_request_fails_when_a_server_is_killed(pods, start_proxy, pool, tmp_path):
    """This one is last, because it leaves two servers."""
    proxy, operators_proxy = start_proxy(pods), start_proxy(pods)
    before = {name: owner(proxy, name) for name in MODELS}
    orphan, runs = MODELS[0], tmp_path / "runs"
    victim = before[orphan]

    choose = random.Random(0).choice
    with traffic(lambda: owner(proxy, choose(MODELS))) as replies:
        wait_for_more(replies)
        held = pool.submit(invoke, proxy, orphan, hang_on=victim, runs=str(runs))
        wait_for(runs.exists, "the request to start")
        # As when a container is killed, no process has time to drain.
        for process in pods[victim].descendants():
            process.suspend()
        pods[victim].stop(signal.SIGKILL)
        for process in pods[victim].survivors():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        wait_for_more(replies, 100)

    assert runs.read_text().split() == [victim, held.result().json()["pod"]]
    assert all(owner(proxy, name) == pod for name, pod in before.items() if pod != victim)
    unload = operators_proxy.request("DELETE", f"/models/{orphan}", headers=OPERATOR)
    assert "no reply" in error_of(unload, 502)
