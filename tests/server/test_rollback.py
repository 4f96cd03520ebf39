"""Going back, and keeping a rule, when versions are broken or down."""

import json

from tests.support.packing import write_files
from tests.support.releases import (
    HANDLER,
    ask,
    change,
    command,
    release,
    roll_back,
    save_version,
    start_with,
    waiting_for,
)
from tests.support.server import error_of
from tests.support.system import wait_for


def kill(server, version):
    (worker,) = server.get(f"/models/m/{version}").json()["workers"]
    next(each for each in server.descendants() if each.pid == worker["pid"]).kill()


def test_a_rollback_goes_to_the_other_weighted_version_while_the_new_one_is_down(server, tmp_path):
    *_, newest = (save_version(tmp_path / "m", "code", number) for number in (1, 2, 3))
    start_with(newest, waiting_for(go := write_files(tmp_path, {"go": ""}) / "go"))
    server.load("m", tmp_path / "m", traffic="1:90,3:10")
    go.unlink()
    kill(server, 3)
    wait_for(lambda: not release(server)["versions"]["3"]["share"], "its share to move")
    assert (roll_back(server), ask(server)) == ("1", 1)
    go.touch()


def test_a_rollback_skips_a_folder_that_cannot_load(server, tmp_path):
    _, broken, _ = (save_version(tmp_path, "code", number) for number in (1, 2, 3))
    start_with(broken, "1 / 0")
    server.load("m", tmp_path)
    assert (roll_back(server), ask(server)) == ("1", 1)
    for version in (1, 3):
        assert "unloaded together" in error_of(server.request("DELETE", f"/models/m/{version}"), 409)
    assert server.request("PUT", "/models/m/1?min_worker=2&synchronous=true").status_code == 200
    assert len(server.workers("m")) == 2


def test_a_model_can_be_changed_after_the_version_that_it_left_has_failed(server, tmp_path):
    _, second = (save_version(tmp_path / "m", "code", number) for number in (1, 2))
    start_with(second, f"import os; assert not os.path.exists('{tmp_path}/broken')")
    server.load("m", tmp_path / "m")
    roll_back(server)
    (tmp_path / "broken").touch()
    kill(server, 2)
    wait_for(lambda: release(server)["versions"]["2"]["status"] == "FAILED", "it to fail")
    assert change(server, min_worker=2, synchronous=True).status_code == 200
    assert change(server, traffic="1:1").status_code == 202
    assert (len(server.workers("m")), ask(server)) == (2, 1)


def test_each_pin_through_a_versions_path_holds(server, tmp_path):
    for number in (1, 2, 3):
        server.load("m", save_version(tmp_path, "code", number), model_version=number)
    for number in (1, 2):
        server.request("PUT", f"/models/m/{number}?version_policy=pinned")
        assert ask(server) == number
    assert "names version 9" in error_of(server.try_load("other", tmp_path, traffic="9:1"), 400)
    assert "names version 9" in error_of(server.try_load("other", tmp_path, shadow="9"), 400)
    server.load("other", tmp_path, default_version="9")
    assert "default_version is 9, and the model has 1, 2, 3" in server.log


def test_a_rollback_passes_over_the_shadow(server, tmp_path):
    for number in (1, 2, 3):
        save_version(tmp_path, "onnx", number)
    server.load("m", tmp_path, shadow="2")
    assert roll_back(server) == "1"


def test_a_further_archive_leaves_the_weights_alone(server, tmp_path):
    for number in (1, 2, 3):
        model = {"modelName": "m", "modelVersion": str(number), "handler": "handler.py"}
        manifest = json.dumps({"runtime": "python", "archiverVersion": "0.12", "model": model})
        server.load(
            "m", write_files(save_version(tmp_path, "code", number), {"MAR-INF/MANIFEST.json": manifest})
        )
        if number == 2:
            change(server, traffic="2:100")
    assert release(server)["weights"] == {"2": 100}
    assert server.describe("m")["modelVersion"] == "2"


def test_a_pin_outlasts_a_broken_upload_and_the_next(start_server, tmp_path):
    save_version(entry := tmp_path / "m", "onnx", 1)
    server = start_server("--store", tmp_path, "--store-poll", 0.1, "--http-workers", 1)
    change(server, default_version=1)
    write_files(entry / "2", {"model.onnx": "junk"})
    save_version(entry, "onnx", 3)
    wait_for(lambda: "3" in release(server)["versions"], "the reload")
    assert ask(server) == 1

    command(server, "pin", "m", "--clear")
    assert ask(server) == 3
    (entry / "mms.toml").write_text('default_version = "1"')
    wait_for(lambda: ask(server) == 1, "the file's newer rule")


def test_a_files_rule_replaces_a_pin_only_if_it_loads_and_is_no_shadow(start_server, tmp_path):
    for number in (1, 2, 3):
        save_version(entry := tmp_path / "m", "code", number)
    server = start_server("--store", tmp_path, "--store-poll", 0.1, "--http-workers", 1)
    change(server, default_version=1)
    (entry / "mms.toml").write_text('shadow = "2"')
    wait_for(lambda: release(server)["shadow"], "the reload")
    assert ask(server) == 1

    start_with(entry / "3", "1 / 0")
    (entry / "mms.toml").write_text('default_version = "3"')
    wait_for(lambda: "the old one stays" in server.log, "the upload to fail")
    (entry / "mms.toml").unlink()
    server.unload("m")
    assert ask(server) == 1


def test_a_job_ends_sooner_than_mix_two_uploads(start_server, tmp_path):
    held = f"(x == 2 and {waiting_for(tmp_path / 'go')}, 100)[1]"
    entry = write_files(tmp_path / "store/m", {"handler.py": HANDLER.format(expression=held)})
    server = start_server("--store", entry.parent, "--store-poll", 0.1, "--http-workers", 1)
    job = {"model": "m", "output": str(tmp_path / "out"), "item_list": {"items": [1, 2, 3]}}
    path = f"/jobs/{server.post('/jobs', json=job).json()['job_id']}"
    wait_for(lambda: list(tmp_path.glob("out/*.json")) and server.in_flight("m"), "the second batch")
    write_files(entry, {"handler.py": HANDLER.format(expression="200")})
    wait_for(lambda: "reloaded from the store" in server.log, "the reload")
    (tmp_path / "go").touch()
    wait_for(lambda: server.get(path).json()["job_status"]["end_time"], "the job to end")
    assert "would mix two models" in server.get(path).json()["job_status"]["error"]
    assert {each.read_text() for each in tmp_path.glob("out/*.json")} == {'{"predictions": [100]}'}
