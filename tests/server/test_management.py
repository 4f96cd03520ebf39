import json
import os
import signal

import psutil
import pytest
import requests

from tests.support.faults import traffic, wait_for_more
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import wait_for


@pytest.fixture
def python_model(tmp_path):
    """A folder whose handler answers with an expression, after running `setup` at import."""

    def make(answer, setup="", name="m"):
        handle = f"def handle(data, context):\n    return data and [{answer} for each in data]"
        code = f"import os, time\n{setup}\n{handle}"
        return write_files(tmp_path / name, {"handler.py": code})

    return make


def put(server, path, **fields):
    return server.request("PUT", f"/models/{path}", params=fields)


def test_a_load_by_query_takes_other_servers_spellings(server, python_model):
    query = {
        "url": python_model("'hi'", name="named"),
        "initial_workers": 2,
        "batch_size": 3,
        "runtime": "python",
    }
    assert "named" in server.post("/models", params={**query, "max_batch_delay": 1}).json()["status"]
    described = server.describe("named")
    assert (described["minWorkers"], described["batchSize"], len(described["workers"])) == (2, 3, 2)
    assert described["workers"][0]["restPort"] is None
    for method, path in (("POST", "/predictions/named"), ("PUT", "/predictions/named"), ("POST", "/predict")):
        assert server.request(method, path).text == "hi"
    assert server.post("/invocations?model_name=named").text == "hi"
    assert server.post("/predictions/other").json()["code"] == 404
    assert "max_worker" in error_of(server.try_load("n", query["url"], min_worker=3, max_worker=2), 400)


@pytest.mark.parametrize(
    ("encoding", "parameter"), [("utf-8-sig", ""), ("utf-16", ""), ("cp1252", "; charset=windows-1252")]
)
def test_a_body_is_read_in_its_marked_or_declared_encoding(server, python_model, encoding, parameter):
    url = str(python_model("'hi'", name="café"))
    body = json.dumps({"model_name": "m", "url": url}, ensure_ascii=False).encode(encoding)
    reply = server.post("/models", data=body, headers={"Content-Type": f"application/json{parameter}"})
    assert reply.status_code == 200, reply.text
    assert server.describe("m")["modelUrl"] == url


@pytest.mark.parametrize(
    ("path", "media_type", "body"),
    [
        ("/models", "application/json", '{"url": "café"}'),
        ("/models", "application/x-www-form-urlencoded", "url=café"),
        ("/workflows", "application/yaml", "name: café"),
    ],
)
def test_a_body_in_an_undeclared_encoding_is_refused(server, path, media_type, body):
    reply = server.post(path, data=body.encode("cp1252"), headers={"Content-Type": media_type})
    assert "The request body is not valid UTF-8, in line 1" in error_of(reply, 400)


def test_an_asynchronous_load_is_pending_and_then_ready_or_failed(server, python_model, tmp_path):
    slow = python_model("1", f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.01)")
    assert server.try_load("slow", slow, synchronous=False).status_code == 202
    assert server.try_load("bad", python_model("1", "1 / 0", "bad"), synchronous=False).status_code == 202
    wait_for(lambda: server.describe("bad")["status"] == "FAILED")
    assert "loading" in error_of(server.invoke("slow"), 503)
    assert "PENDING" in error_of(put(server, "slow", min_worker=2), 503)
    health = server.get("/ping?verbose=true").json()
    assert (health["slow"], health["bad"]["status"]) == ({"status": "PENDING"}, "FAILED")
    assert "ZeroDivisionError" in health["bad"]["error"]
    (tmp_path / "go").touch()
    wait_for(lambda: server.get("/ping?verbose=true").json()["slow"] == {"status": "Healthy"})


def test_the_list_is_paged(server, python_model):
    for name in "cab":
        server.load(name, python_model("1"))
    first = server.get("/models?limit=2").json()
    second = server.get("/models", params={"limit": 2, "next_page_token": first["nextPageToken"]}).json()
    assert [[each["modelName"] for each in page["models"]] for page in (first, second)] == [["a", "b"], ["c"]]
    assert "nextPageToken" not in second
    assert "limit" in error_of(server.get("/models?limit=0"), 400)


def test_versions_under_one_name(server, python_model):
    for version in ("1.10", "1.9"):
        server.load("m", python_model(repr(version), name=version), model_version=version)

    def answers(count=1):
        with requests.Session() as session:  # one connection, so one front-end worker's turn
            return [session.post(f"{server.url}/predictions/m").text for _ in range(count)]

    assert answers() == ["1.10"]
    assert server.post("/predictions/m/1.9").text == "1.9"
    assert "version 3" in error_of(server.post("/predictions/m/3"), 404)
    for repeat in ({"model_version": "1.9"}, {}):
        assert error_of(server.try_load("m", "anywhere", **repeat), 409)
    assert put(server, "m", default_version="1.9").status_code == 202
    assert answers(2) == ["1.9", "1.9"]
    put(server, "m", version_policy="round_robin")
    assert sorted(answers(4)) == ["1.10", "1.10", "1.9", "1.9"]
    assert [each["modelVersion"] for each in server.get("/models/m/all").json()] == ["1.10", "1.9"]
    assert server.unload("m/1.10").status_code == 200
    assert answers(2) == ["1.9", "1.9"]


def test_scaling_by_hand_loses_nothing(server, python_model):
    server.load("m", python_model("os.getpid()"))
    with traffic(lambda: int(server.invoke("m").text)) as pids:
        assert put(server, "m", min_worker=3, synchronous="true").status_code == 200
        assert len(server.workers("m")) == 3
        wait_for(lambda: len(set(pids)) == 3)
        assert put(server, "m", min_worker=1, synchronous="true").status_code == 200
        assert sum(map(psutil.pid_exists, set(pids))) == 1
        wait_for_more(pids)
    assert "max_worker" in error_of(put(server, "m", min_worker=2, max_worker=1), 400)
    assert "cannot be changed" in error_of(put(server, "m", batch_size=1), 400)


def test_the_pool_follows_its_queue_down_to_zero(server, python_model):
    server.load("m", python_model("time.sleep(0.05) or 'ok'"), min_worker=0, max_worker=3, max_idle_time=0.3)
    with traffic(lambda: server.invoke("m").text, clients=6) as replies:
        wait_for(lambda: len(server.workers("m")) == 3)
    wait_for(lambda: not server.describe("m")["workers"])
    assert {*replies, server.invoke("m").text} == {"ok"}


def test_requests_go_to_the_least_busy_instance(server, evaluating, gate):
    server.load("m", evaluating, min_worker=2, threads=1)
    gate.hold(server)
    assert len({server.invoke("m", data="os.getpid()", timeout=20).text for _ in range(10)}) == 1


def test_a_preloaded_model_is_loaded_once_and_forked(server, python_model):
    server.load(
        "m", python_model("[LOADER, os.getpid()]", "LOADER = os.getpid()"), preload_model=True, min_worker=2
    )
    pids = {each["pid"] for each in server.workers("m")}
    loader = server.invoke("m").json()[0]
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: len({each["pid"] for each in server.workers("m")} - pids) == 2)
    assert server.invoke("m").json()[0] == loader not in pids
    server.unload("m")
    assert not psutil.pid_exists(loader)


def test_a_model_that_starts_threads_is_not_preloaded(server, python_model):
    setup = "import threading; LOADER = os.getpid(); threading.Timer(600, print).start()"
    server.load("m", python_model("LOADER == os.getpid()", setup), preload_model=True)
    assert server.invoke("m").json() is True
    assert "preload_model is off" in server.log


def test_warm_up_repeats_until_the_target_or_the_bound(server, python_model):
    counting = "calls.append(each['body']) or time.sleep(0.3 * (len(calls) < 3)) or calls"
    folder = write_files(python_model(counting, "calls = []"), {"sample.json": '"warm"'})
    server.load("m", folder, warmup_request="sample.json", warmup_latency_ms=250)
    assert server.invoke("m", json="real").json() == ["warm", "warm", "warm", "real"]
    server.load("bounded", folder, warmup_request=[1], warmup_latency_ms=250, warmup_attempts=1)
    assert server.invoke("bounded", json="real").json() == [[1], "real"]
    assert "warmup_request" in error_of(server.try_load("n", folder, warmup_request="../x"), 400)
    broken = python_model("1 / 0", name="broken")
    assert "ZeroDivisionError" in error_of(server.try_load("n", broken, warmup_request="{}"), 500)
