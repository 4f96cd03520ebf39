"""The replay gate."""

import grpc
import onnx
import pytest

from tests.server.test_grpc_port import PREDICTOR, project
from tests.support.packing import write_files
from tests.support.releases import ask, change, release, save_version
from tests.support.server import error_of
from tests.support.system import free_ports, wait_for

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


def test_the_gates_own_calls_are_no_recent_requests(server, tmp_path):
    serve_first(server, tmp_path, replay="strict")
    assert "2" in server.load("m", save_version(tmp_path, "code", 2), model_version=2).json()["stopped"]
    server.load("m", save_version(tmp_path, "code", 3, "x + 1"), model_version=3)
    assert release(server)["replay"] == "version 3 answered 1 recent requests"


def test_a_second_bad_upload_is_stopped_with_no_request_in_between(start_server, tmp_path):
    write_files(save_version(tmp_path / "m", "code", 1).parent, {"mms.toml": 'replay = "errors"'})
    server = start_server("--store", tmp_path, "--store-poll", 0.1, "--http-workers", 1)
    ask(server)
    for number in "23":
        save_version(tmp_path / "m", "code", number, "1 / 0")
        wait_for(lambda: release(server)["versions"].get(number, {}).get("stopped"), "the gate")  # noqa: B023
    assert ask(server) == 1


def test_a_stream_is_replayed_and_the_setting_can_be_changed(server, tmp_path):
    code = "def handle(data, context):\n    return data and [(str({}) for _ in 'ab')]"
    old, new = (
        write_files(tmp_path / str(len(each)), {"handler.py": code.format(each)}) for each in ("1", "1/0")
    )
    server.load("m", old, model_version=1, replay="off")
    change(server, replay="errors")
    assert server.invoke("m", json=0).text == "11"
    assert "2" in server.load("m", new, model_version=2).json()["stopped"]


def test_a_models_own_grpc_errors_stop_it(start_server, tmp_path):
    (port,) = free_ports(1)
    server = start_server("--multi-model", "--grpc-port", port, "--http-workers", 1)
    server.load("m", project(tmp_path / "1"), model_version=1, replay="errors")
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary("/obedient.Predictor/Predict")(b"\n\x011", timeout=30, wait_for_ready=True)
    broken = project(tmp_path / "2", PREDICTOR.replace("eval(payload.text)", "1 / 0"))
    assert "status 500" in server.load("m", broken, model_version=2).json()["stopped"]["2"]


def test_weights_that_the_gate_refuses_leave_the_reason_and_can_be_tried_again(server, tmp_path):
    for number in (1, 2):
        save_version(tmp_path, "onnx", number)
    server.load("m", tmp_path, default_version=1, replay="strict")
    ask(server)
    error_of(change(server, traffic="1:9,2:1"), 409)
    assert "differs by 1" in release(server)["versions"]["2"]["stopped"]
    assert change(server, traffic="1:9,2:1", replay_tolerance=5).status_code == 202
    assert release(server)["versions"]["2"]["share"] == 0.1


def test_a_version_that_was_refused_weights_stays_stopped_after_an_eviction(start_server, tmp_path):
    for number in (1, 2):
        save_version(tmp_path / "store/m", "code", number)
    server = start_server("--store", tmp_path / "store", "--replay", "strict", "--http-workers", 1)
    assert (ask(server), change(server, default_version=1).ok, ask(server)) == (2, True, 1)
    assert "differs by 1" in error_of(change(server, traffic="1:9,2:1"), 409)
    server.unload("m")
    assert ask(server) == 1
    assert "differs by 1" in release(server)["versions"]["2"]["stopped"]


def test_only_an_upload_that_may_mend_it_and_can_be_tried_frees_a_stopped_version(start_server, tmp_path):
    save_version(entry := tmp_path / "store/m", "code", 1)
    flags = ("--store", entry.parent, "--store-poll", 600, "--replay", "errors", "--http-workers", 1)
    server = start_server(*flags)
    assert ask(server) == 1
    save_version(entry, "code", 2, "1 / 0")
    server.post("/v2/repository/models/m/load", json={})
    assert change(server, min_worker=0, synchronous=True).ok  # The recent requests go with the instance.
    write_files(entry, {"README.txt": "Notes"})
    server.post("/v2/repository/models/m/load", json={})
    assert (ask(server), "503" in release(server)["versions"]["2"]["stopped"]) == (1, True)

    server.unload("m")
    save_version(entry, "code", 3)
    assert ask(server) == 3


def test_a_refused_change_to_shared_files_stays_out_until_it_is_mended(start_server, tmp_path):
    entry, expression = tmp_path / "store/m", "x + int(open('../step').read())"
    save_version(entry, "code", 1, expression)
    write_files(entry, {"step": "1"})
    server = start_server("--store", entry.parent, "--store-poll", 600, "--replay", "errors")
    assert ask(server) == 1
    write_files(entry, {"step": "one"})
    assert "replay gate" in error_of(server.post("/v2/repository/models/m/load", json={}), 400)
    server.unload("m")
    assert ask(server) == 1
    server.unload("m")
    write_files(entry, {"step": "100"})
    assert server.predict("m", [0]) == [100]
