"""Ensembles, on a real server."""

import re
import subprocess
import sys

import pytest

from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import ROOT, wait_for

MEMBER = """
import os, time

def handle(data, context):
    if data and os.path.exists("broken"):
        raise ValueError
    while data and os.path.exists("slow"):
        time.sleep(0.01)
    return [{"predictions": [each + %d for each in data[0]["body"]["instances"]]}] if data else None
"""


@pytest.fixture
def register(server, tmp_path):
    """The members a and b give their input back, and c adds 3."""

    def register(**ensemble):
        offsets = {"a": 0, "b": 0, "c": 3}
        write_files(tmp_path, {f"{name}/handler.py": MEMBER % each for name, each in offsets.items()})
        models = {name: str(tmp_path / name) for name in offsets}
        reply = server.post("/workflows", json={"name": "e", "models": models, "ensemble": ensemble})
        assert reply.status_code == 200, reply.text

    return register


def ask(server):
    return server.invoke("e", json={"instances": [1, 2]}).json()


def teach(server, **feedback):
    return server.post("/workflows/e/feedback", json=feedback)


def test_a_failed_member_is_left_out_of_the_mean(server, register, tmp_path):
    register(method="mean")
    assert ask(server)["predictions"] == [2, 3]
    (tmp_path / "a" / "broken").touch()
    reply = ask(server)
    assert (reply["predictions"], reply["voters"], list(reply["left_out"])) == ([2.5, 3.5], ["b", "c"], ["a"])
    write_files(tmp_path, {"b/broken": "", "c/broken": ""})
    assert "no member answered; a failed" in error_of(server.invoke("e", json={"instances": [1]}), 503)


def test_a_slow_member_is_left_out_then_not_asked_and_then_comes_back(server, register, tmp_path):
    register(latency_ms=300, retry_seconds=1)
    (slow := tmp_path / "c" / "slow").touch()
    assert ask(server)["left_out"]["c"] == "late"
    wait_for(lambda: (reply := ask(server))["voters"] == ["a", "b"] and not reply["left_out"])
    slow.unlink()
    wait_for(lambda: "c" in ask(server)["voters"])


def test_feedback_drops_members_brings_them_back_and_moves_the_weights(server, register):
    register(method="weighted_vote", accuracy=0.9, window=2)
    reply = ask(server)
    assert (reply["predictions"], reply["voters"]) == ([1, 2], ["a", "b", "c"])
    assert "2 rows" in error_of(teach(server, id=reply["id"], labels=[1]), 400)
    assert teach(server, id=reply["id"], labels=[1, 2]).json()["dropped"] == ["c"]
    error_of(teach(server, id=reply["id"], labels=[1, 2]), 404)
    assert ask(server)["voters"] == ["a", "b"]
    report = teach(server, instances=[1, 2] * 20, labels=[4, 5] * 20).json()
    assert (report["active"], report["accuracy"]) == (["a", "b", "c"], 0)
    assert ask(server)["predictions"] == [4, 5]
    assert server.get("/workflows/e/feedback").json()["weights"] == report["weights"]
    error_of(teach(server, labels=[1]), 400)
    error_of(server.post("/workflows/e/feedback", json={}, headers={"Origin": "http://localhost:1"}), 403)


def test_feedback_finds_the_instance_that_answered(server, register):
    register()
    server.request("PUT", "/workflows/e?min_worker=2&synchronous=true")
    ids = sorted(ask(server)["id"] for _ in range(8))
    assert len({each.partition("-")[0] for each in ids}) == 2
    assert [teach(server, id=each, labels=[1, 2]).status_code for each in ids] == [200] * 8


@pytest.mark.heavy
def test_the_digits_example(server, tmp_path):
    script = ROOT / "handlers" / "ensemble_digits" / "compare.py"
    printed = subprocess.check_output([sys.executable, script, server.url, tmp_path], text=True)
    print(printed)
    rows = re.findall(r"(\w+) +accuracy ([\d.]+) .* request ([\d.]+)", printed)
    calls = {name: float(each) for name, _, each in rows}
    assert all(float(accuracy) > 0.95 for _, accuracy, _ in rows)
    assert calls["single"] == 1 <= calls["adaptive"] < calls["full"] == 5
