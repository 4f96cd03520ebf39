"""Workflows, on a real server."""

import json
import shutil

import psutil
import pytest

from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import ROOT, wait_for

EXAMPLE = ROOT / "handlers" / "workflow_text"
TEXT, COUNTS = ["Hello,  world!"], [{"words": 2, "letters": 10}]
DOUBLE = """
import time
from mms.service import PredictionException

def handle(data, context):
    rows = data[0]["body"]["instances"] if data else []
    if rows == ["hang"]:
        time.sleep(1)
    if None in rows:
        raise PredictionException("no nulls", 422)
    return [{"predictions": [2 * each for each in rows]}]
"""


@pytest.fixture
def double(tmp_path):
    return str(write_files(tmp_path / "double", {"handler.py": DOUBLE}))


def register(server, **body):
    reply = server.post("/workflows", json=body)
    assert reply.status_code == 200, reply.text


def calling(name, url, **more):
    return {"name": name, "models": {"m": url}, "workflow": {"out": ["m", "in"]}, **more}


def member_pids(server, name):
    (workflow,) = server.get(f"/workflows/{name}").json()
    return [each["workerGroups"][0]["workers"][0]["pid"] for each in workflow["models"]]


def test_the_example_answers_on_every_route_and_scales(server):
    register(server, url=str(EXAMPLE))
    routes = ("/predictions/text", "/predictions/text/1", "/invocations?model_name=text")
    for route in (*routes, "/models/text/invoke", "/v1/models/text:predict"):
        assert server.post(route, json={"instances": TEXT}).json() == {"predictions": COUNTS}
    assert list(server.get("/models").json()) == ["text", "text:letters", "text:words"]
    assert server.get("/workflows").json() == {
        "workflows": [{"workflowName": "text", "version": "1", "status": "READY"}]
    }
    assert "step clean (scrub) failed" in error_of(server.invoke("text", json={}), 400)
    assert server.request("PUT", "/workflows/text?min_worker=2&synchronous=true").status_code == 200
    assert len(server.workers("text")) == 2
    assert server.request("DELETE", "/workflows/text").status_code == 200
    assert server.get("/models").json() == {}


def test_predictions_become_instances_across_members_and_loaded_models(server, models, double):
    server.load("twice", double)
    text = f"""{{name: w, models: {{half: "{models / "half"}"}},
        workflow: {{a: [twice, in], out: [half, [half, a]]}}}}"""
    reply = server.post("/workflows?timeout=0.5", data=text, headers={"Content-Type": "application/yaml"})
    assert reply.status_code == 200, reply.text
    assert server.predict("w", [2, 4]) == [4, 5]
    assert "step a (twice) failed: no nulls" in error_of(server.invoke("w", json={"instances": [None]}), 422)
    error_of(server.invoke("w", json={"instances": ["hang"]}), 504)


def test_versions(server, double):
    register(server, template=json.dumps(calling("w", double, version="1")))
    register(server, **calling("w", double, version="2", workflow={"out": ["m", ["m", "in"]]}))
    assert server.predict("w", [1]) == [4]
    assert server.post("/predictions/w/1", json={"instances": [1]}).json() == {"predictions": [2]}
    error_of(server.post("/workflows", json=calling("w", double, version="2")), 409)
    server.request("DELETE", "/workflows/w/2")
    assert server.predict("w", [1]) == [2]


def test_instances_are_shared_and_go_with_their_last_owner(server, double):
    server.load("plain", double)
    pid = server.workers("plain")[0]["pid"]
    register(server, **calling("a", double))
    register(server, **calling("b", double + "/"))
    register(server, **calling("c", {"url": double, "batchSize": 2}))
    assert member_pids(server, "a") == member_pids(server, "b") == [pid] != member_pids(server, "c")
    server.unload("plain")
    error_of(server.invoke("plain"), 404)
    server.load("plain", double)
    assert server.workers("plain")[0]["pid"] != pid
    server.unload("a")
    assert (server.predict("b", [1]), member_pids(server, "b")) == ([2], [pid])
    server.unload("b")
    assert not psutil.pid_exists(pid)
    register(server, **calling("d", double))
    server.unload("d")
    assert server.predict("plain", [1]) == [2]


def test_a_refused_failed_or_cancelled_registration_leaves_nothing(server, double, tmp_path):
    write_files(tmp_path, {"bad/handler.py": "1 / 0", "slow/handler.py": "import time; time.sleep(60)"})
    write_files(tmp_path, {"f.py": "", "self/workflow.json": json.dumps(calling("w", "."))})
    for changes, status, cause in [
        ({"workflow": {"out": ["m", "out"]}}, 400, "cycle"),
        ({"workflow": {"out": ["w", "in"]}}, 400, "cycle"),
        ({"workflow": {"out": ["nope", "in"]}}, 400, "nope, which is unknown"),
        ({"functions": {"f": "json:loads"}}, 400, "function f is unknown"),
        ({"functions": {"f": f"{tmp_path}/f.py:f"}}, 400, "defines no f"),
        ({"models": {"m": {"url": double, "colour": 1}}}, 400, "colour"),
        ({"models": {"m": str(tmp_path / "self")}}, 400, "cannot be another's member"),
        ({"models": {"m": double, "n": str(tmp_path / "bad")}}, 500, "model n of the workflow"),
    ]:
        assert cause in error_of(server.post("/workflows", json=calling("w", double, **changes)), status)
        assert server.get("/models").json() == {}
        assert not server.descendants("mms:w")
    slow = calling("w", double, models={"m": double, "n": str(tmp_path / "slow")})
    assert server.post("/workflows?synchronous=false", json=slow).status_code == 202
    wait_for(lambda: len(server.descendants("mms:w.")) == 2, "both members to start")
    server.unload("w")
    assert (server.get("/models").json(), server.descendants("mms:w")) == ({}, [])


def test_the_store_the_roots_and_a_restart(start_server, tmp_path, double):
    store = tmp_path / "store"
    shutil.copytree(double, store / "twice")
    steps = {"out": ["twice", ["m", "in"]]}
    write_files(store, {"flow/workflow.json": json.dumps(calling("flow", "../twice", workflow=steps))})
    root = tmp_path / "root"
    archive = shutil.make_archive(root / "text", "gztar", EXAMPLE)
    flags = ("--store", store, "--model-root", root, "--state-dir", tmp_path / "state", "--http-workers", 1)
    server = start_server(*flags)
    assert server.predict("flow", [1]) == [4]
    write_files(root, {"out.json": json.dumps(calling("w", "../double"))})
    for body in (
        {"url": str(root / "out.json")},
        calling("w", f"{server.url}/m.tar.gz"),
        {"name": "w", "functions": {"f": f"{double}/handler.py:handle"}, "workflow": {"out": "in"}},
    ):
        error_of(server.post("/workflows", json=body), 403)
    register(server, url=archive)
    register(server, name="inline", workflow={"out": ["flow", "in"]})
    server.stop()
    server = start_server(*flags)
    assert (server.predict("text", TEXT), server.predict("inline", [1])) == (COUNTS, [4])
    stored = json.loads((tmp_path / "state" / "registrations.json").read_text())["models"]
    assert {each["name"] for each in stored} == {"text", "inline"}


def test_single_model_mode(start_server):
    server = start_server(EXAMPLE, "--http-workers", 1)
    assert server.post("/invocations", json={"instances": TEXT}).json() == {"predictions": COUNTS}
