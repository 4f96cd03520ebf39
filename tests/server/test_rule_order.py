"""The rule that was set last holds, whatever the store does meanwhile."""

import json

import pytest

from tests.support.packing import write_files
from tests.support.releases import ask, change, release, roll_back, save_version, start_with, waiting_for
from tests.support.server import is_alive
from tests.support.system import wait_for


@pytest.fixture
def entry(tmp_path):
    for number in (1, 2):
        save_version(tmp_path / "store/m", "code", number)
    return tmp_path / "store/m"


@pytest.fixture
def serve(start_server, entry, tmp_path):
    flags = ("--store", entry.parent, "--state-dir", tmp_path / "state", "--http-workers", 1)
    return lambda *more, poll=0.1: start_server(*flags, "--store-poll", poll, *more)


def upload_slow_version(entry, number, expression=None, then="pass"):
    """It loads once the result has been called."""
    began, go = entry.parent.parent / "began", entry.parent.parent / "go"
    staged = save_version(entry.parent.parent / "staged", "code", number, expression)
    start_with(staged, f"open('{began}', 'w'); {waiting_for(go)}; {then}")
    staged.rename(entry / str(number))
    return lambda: wait_for(began.exists, "its load to begin"), go.touch


def reloads(server):
    return server.log.count("reloaded from the store")


def reload_now(server):
    assert server.post("/v2/repository/models/m/load", json={}).ok


def test_a_rollback_neither_waits_for_an_upload_nor_is_undone_by_it(serve, entry):
    server = serve()
    assert ask(server) == 2
    wait_for_load, let_load = upload_slow_version(entry, 3)
    wait_for_load()
    assert (roll_back(server), ask(server)) == ("1", 1)
    let_load()
    wait_for(lambda: "3" in release(server)["versions"], "the reload")
    assert ask(server) == 1


def test_weights_that_come_during_an_upload_hold_after_it(serve, entry):
    server = serve()
    assert ask(server) == 2
    wait_for_load, let_load = upload_slow_version(entry, 3)
    wait_for_load()
    assert change(server, traffic="1:1,2:1").ok
    let_load()
    wait_for(lambda: reloads(server))
    assert {ask(server) for _ in range(60)} == {1, 2}


def test_an_upload_faces_the_gate_if_the_pin_is_cleared_while_it_loads(serve, entry, tmp_path):
    server = serve("--replay", "errors")
    assert (change(server, default_version=2).ok, ask(server)) == (True, 2)
    staged = save_version(tmp_path / "staged", "code", 2)
    start_with(staged, f"open('{tmp_path}/began', 'w'); {waiting_for(tmp_path / 'go')}")
    save_version(entry, "code", 3, "1 / 0")
    (staged / "handler.py").rename(entry / "2/handler.py")
    wait_for((tmp_path / "began").exists, "the load to begin")
    assert change(server, version_policy="highest").ok
    (tmp_path / "go").touch()
    wait_for(lambda: release(server)["versions"].get("3", {}).get("stopped"), "the gate")
    assert ask(server) == 2


def test_a_pin_that_comes_while_the_files_rule_loads_is_stored(serve, entry):
    write_files(entry, {"mms.toml": 'default_version = "1"'})
    server = serve()
    assert ask(server) == 1
    wait_for_load, let_load = upload_slow_version(entry, 3)
    write_files(entry, {"mms.toml": 'default_version = "3"'})
    wait_for_load()
    assert change(server, default_version=2).ok
    let_load()
    wait_for(lambda: "3" in release(server)["versions"], "the reload")
    server.stop()
    assert ask(serve()) == 2


def test_a_rollback_outranks_the_rule_of_an_upload_that_is_no_longer_the_latest(serve, entry, pool):
    server = serve(poll=600)
    assert ask(server) == 2
    wait_for_load, let_load = upload_slow_version(entry, 3)
    write_files(entry, {"mms.toml": 'default_version = "3"'})
    reloading = pool.submit(reload_now, server)
    wait_for_load()
    write_files(entry, {"mms.toml": 'traffic = "2:10,3:90"'})
    assert roll_back(server) == "1"
    let_load()
    reloading.result()
    reload_now(server)
    assert (ask(server), release(server)["pin"]) == (1, "1")


def test_repeating_the_rule_does_not_restart_an_upload(serve, entry, tmp_path):
    server = serve()
    assert (change(server, version_policy="highest").ok, ask(server)) == (True, 2)
    wait_for_load, let_load = upload_slow_version(entry, 3)
    wait_for_load()
    (tmp_path / "began").unlink()
    assert change(server, version_policy="highest").ok  # The upload may have brought a rule of its own.
    wait_for_load()
    loading = {each.pid for each in server.descendants("mms:") if is_alive(each)}
    assert change(server, version_policy="highest").ok
    let_load()
    wait_for(lambda: ask(server) == 3, "the upload to serve")
    assert server.workers("m")[0]["pid"] in loading


def test_scaling_during_an_upload_that_fails_keeps_the_pin(serve, entry):
    server = serve()
    assert roll_back(server) == "1"
    wait_for_load, let_load = upload_slow_version(entry, 3, then="1 / 0")
    write_files(entry, {"mms.toml": 'default_version = "3"'})
    wait_for_load()
    assert change(server, min_worker=1).ok
    let_load()
    wait_for(lambda: "the old one stays" in server.log)
    (entry / "mms.toml").unlink()
    server.unload("m")
    assert ask(server) == 1


def test_a_file_that_comes_back_unchanged_does_not_undo_a_rollback(serve, entry):
    rule = {"mms.toml": 'default_version = "2"'}
    write_files(entry, rule)
    server = serve(poll=600)
    assert roll_back(server) == "1"
    (entry / "mms.toml").unlink()
    reload_now(server)
    write_files(entry, rule)
    reload_now(server)
    assert ask(server) == 1

    (entry / "mms.toml").unlink()
    reload_now(server)
    assert change(server, traffic="1:1").ok
    write_files(entry, rule)  # This time the file is the later.
    reload_now(server)
    assert ask(server) == 2


def test_a_rollback_outranks_a_files_rule_that_no_poll_has_seen_yet(serve, entry):
    server = serve(poll=600)
    assert ask(server) == 2
    write_files(entry, {"mms.toml": 'traffic = "2:100"'})
    assert roll_back(server) == "1"
    save_version(entry, "code", 3)
    reload_now(server)
    assert ask(server) == 1
    write_files(entry, {"mms.toml": 'traffic = "3:100"'})
    reload_now(server)
    assert ask(server) == 3


@pytest.mark.parametrize("kind", ["code", "onnx"])
def test_a_workflow_follows_its_members_rules(server, tmp_path, kind):
    for number in (1, 2):
        save_version(tmp_path / "m", kind, number)
        save_version(tmp_path / "own", kind, number)
    write_files(tmp_path / "own", {"mms.toml": 'traffic = "1:50,2:50"'})
    server.load("m", tmp_path / "m")
    for name, member in (("shares", "m"), ("owns", "own")):
        models = {"a": str(tmp_path / member)}
        definition = {"name": name, "version": "7", "models": models, "workflow": {"out": ["a", "in"]}}
        assert server.post("/workflows", json={"template": json.dumps(definition)}).ok
    roll_back(server)
    assert server.predict("shares", [0]) == [1]
    for number in (1, 2):
        wait_for(lambda: server.predict("owns", [0]) == [number], f"version {number}")  # noqa: B023


def test_an_earlier_rule_that_is_uploaded_again_outranks_the_api(bucket, start_server, tmp_path):
    """In a bucket, a file with the same content has the same fingerprint."""

    def upload_pin(version):
        bucket.put({"store/m/mms.toml": f'default_version = "{version}"'})

    for number in (1, 2, 3):
        handler = save_version(tmp_path, "code", number) / "handler.py"
        bucket.put({f"store/m/{number}/handler.py": handler.read_text()})
    upload_pin(1)
    server = start_server("--store", f"s3://{bucket.name}/store", "--store-poll", 0.1, "--http-workers", 1)
    assert ask(server) == 1
    upload_pin(2)
    wait_for(lambda: ask(server) == 2, "the second upload to serve")
    assert (change(server, default_version=3).ok, ask(server)) == (True, 3)
    upload_pin(1)
    wait_for(lambda: ask(server) == 1, "the third upload to serve")
