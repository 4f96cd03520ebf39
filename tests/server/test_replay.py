"""The replay gate."""

import onnx
import pytest

from tests.support.releases import ask, change, release, save_version
from tests.support.server import error_of
from tests.support.system import wait_for

SECRET = 987654321


def serve_first(server, folder, **settings):
    server.load("m", save_version(folder, "code", 1), model_version=1, **settings)
    assert server.predict("m", [SECRET]) == [SECRET + 1]


@pytest.mark.parametrize(
    ("replay", "expression", "reason"),
    [
        ("errors", "1 / 0", "status 503"),
        ("errors", "__import__('os')._exit(1)", "its process died"),
        ("errors", "__import__('time').sleep(60)", "did not answer within 0.5 s"),
        (
            "strict",
            "(_ for _ in ()).throw(__import__('mms.service').service.PredictionException('no', 400))",
            "400",
        ),
        ("strict", "[x + 1]", "another shape"),
        ("strict", "x + 1.5", "differs by 0.5"),
        ("strict", "'label'", "another label"),
    ],
)
def test_a_bad_version_is_stopped_and_the_old_one_serves(server, tmp_path, replay, expression, reason):
    serve_first(server, tmp_path)
    folder = save_version(tmp_path, "code", 2, expression)
    reply = server.load("m", folder, model_version=2, replay=replay, timeout=0.5).json()
    assert reason in reply["stopped"]["2"]
    assert (ask(server), release(server)["versions"]["2"]["stopped"]) == (1, reply["stopped"]["2"])
    assert str(SECRET) not in server.log


@pytest.mark.parametrize("settings", [{"replay": "errors"}, {"replay": "strict", "replay_tolerance": 1}, {}])
def test_a_good_version_passes_and_code_is_not_tried_by_default(server, tmp_path, settings):
    serve_first(server, tmp_path)
    server.load("m", save_version(tmp_path, "code", 2), model_version=2, **settings)
    result = "version 2 answered 1 recent requests" if settings else None
    assert (ask(server), release(server)["replay"]) == (2, result)


def test_weights_face_the_gate_again_and_a_pin_overrides_it(server, tmp_path):
    serve_first(server, tmp_path)
    server.load("m", save_version(tmp_path, "code", 2), model_version=2, replay="strict")
    assert "differs by 1" in error_of(change(server, traffic="1:9,2:1"), 409)
    assert release(server)["policy"] == "highest"
    assert change(server, default_version=2).ok
    assert (ask(server), release(server)["versions"]["2"]["stopped"]) == (2, None)


def save_broken(store, number):
    """It loads, and refuses what callers send."""
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[N, 2] x) => (float[N, 2] y) { y = Identity(x) }'
    onnx.save(onnx.parser.parse_model(text), store / ".staged")
    (store / f"m/{number}").mkdir(exist_ok=True)
    (store / ".staged").rename(store / f"m/{number}/model.onnx")


def test_in_a_store_a_stop_outlasts_a_restart_until_the_version_is_mended(start_server, tmp_path):
    save_version((store := tmp_path / "store") / "m", "onnx", 1)
    flags = ("--store", store, "--store-poll", 0.1, "--state-dir", tmp_path / "state", "--replay", "strict")
    server = start_server(*flags, "--replay-tolerance", 5, "--http-workers", 1)
    assert server.predict("m", [SECRET])
    save_broken(store, 2)
    assert "status 400" in wait_for(lambda: release(server)["versions"].get("2", {}).get("stopped"))
    assert ask(server) == 1
    server.stop()
    assert str(SECRET) not in (tmp_path / "state/registrations.json").read_text() + server.log

    server = start_server(*flags, "--replay-tolerance", 5, "--http-workers", 1)
    assert ask(server) == 1
    (save_version(tmp_path / "mended", "onnx", 2) / "model.onnx").rename(store / "m/2/model.onnx")
    wait_for(lambda: ask(server) == 2)

    save_broken(store, 2)  # The version that answers is now broken in place.
    assert "replay gate stopped version 2" in wait_for(lambda: server.describe("m").get("error"))
    assert ask(server) == 2
    assert change(server, default_version=2).ok
    assert "expects the shape" in error_of(server.invoke("m", json={"instances": [0]}), 400)


def test_code_in_a_store_is_stopped_and_its_old_folder_serves(start_server, tmp_path):
    save_version(tmp_path / "m", "code", 1)
    (tmp_path / "m/mms.toml").write_text('replay = "errors"')
    server = start_server("--store", tmp_path, "--store-poll", 0.1, "--http-workers", 1)
    assert ask(server) == 1
    save_version(tmp_path / "m", "code", 2, "1 / 0")
    wait_for(lambda: ask(server) == 1 and release(server)["versions"].get("2", {}).get("stopped"))
    save_version(tmp_path / "m", "code", 3)
    wait_for(lambda: ask(server) == 3)
    assert server.post("/models/m/rollback").json()["modelVersion"] == "1"
