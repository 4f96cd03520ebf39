"""Pins, weights, rollbacks and shadows, for each way that a model can have versions."""

import re
import shutil

import grpc
import pytest

from mms.protocols.tf_serving import protos
from tests.server.test_store import traffic
from tests.support.releases import ask, change, command, release, save_version, waiting_for
from tests.support.server import error_of
from tests.support.system import free_ports, wait_for


@pytest.fixture(scope="module")
def _shared_server(start_lasting_server):
    (port,) = free_ports(1)
    server = start_lasting_server("--multi-model", "--http-workers", 2, "--grpc-port", port)
    server.grpc_port = port
    yield server
    server.stop()


@pytest.fixture(params=["code", "onnx", "separate"])
def three(request, server, tmp_path):
    """A model with three versions, under a name that no other test has counted requests for."""
    name = re.sub(r"\W", "-", request.node.name).strip("-")
    for number in (1, 2, 3):
        folder = save_version(tmp_path / "m", "onnx" if request.param == "onnx" else "code", number)
        if request.param == "separate":
            server.load(name, folder, model_version=number)
    if request.param != "separate":
        server.load(name, tmp_path / "m")
    return name


def test_a_rollback_goes_down_one_version_and_loses_no_request(server, three):
    with traffic(lambda: ask(server, three)) as answers:
        for expected in (2, 1):
            assert server.post(f"/models/{three}/rollback").json()["modelVersion"] == str(expected)
            assert ask(server, three) == expected
        assert "has none below it" in error_of(server.post(f"/models/{three}/rollback"), 409)
    assert set(answers) <= {1, 2, 3}
    assert ask(server, three, "/predictions/{}/2") == 2


def test_weights_share_the_requests_and_a_key_stays_on_one_version(server, three):
    assert change(server, three, traffic="1:50,2:50,3:0").ok
    keys = {f"user {each}": ask(server, three, **{"X-Routing-Key": f"user {each}"}) for each in range(24)}
    assert set(keys.values()) == {1, 2}
    assert all(ask(server, three, **{"X-Routing-Key": key}) == version for key, version in keys.items())
    found = release(server, three)["versions"]
    for version in (1, 2):
        row, count = found[str(version)], 2 * [*keys.values()].count(version)
        assert (row["share"], row["requests"], row["errors"], row["computeMs"] > 0) == (0.5, count, 0, True)
        series = f'mms_version_requests_total{{model="{three}",status="200",version="{version}"}} {count}\n'
        assert series in server.get("/metrics").text
    assert f'mms_requests_total{{model="{three}",status="200"}} 48\n' in server.get("/metrics").text

    assert change(server, three, default_version=3).ok
    assert ({ask(server, three) for _ in range(8)}, release(server, three)["weights"]) == ({3}, {})
    assert change(server, three, traffic="1:1").ok
    assert (ask(server, three), release(server, three)["pin"]) == (1, None)


def test_a_bad_change_changes_nothing(server, three):
    change(server, three, default_version=2)
    bad = [{"traffic": each} for each in ("1:0", "1:-1,2:2", "1", "1:1,1:2", "1:nan", "1:1,9:0")]
    for changes in (
        *bad,
        {"shadow": 9},
        {"traffic": "1:1", "default_version": 1},
        {"version_policy": "weighted"},
    ):
        assert error_of(change(server, three, min_worker=2, **changes), 400)
    assert error_of(change(server, three, default_version=9), 404)
    assert (ask(server, three), server.describe(three)["minWorkers"]) == (2, 1)


def test_a_shadow_gets_copies_and_no_caller(server, three):
    assert change(server, three, shadow=3).ok
    assert {ask(server, three) for _ in range(4)} == {2}
    ask(server, three, "/predictions/{}/1")
    found = wait_for(lambda: (each := release(server, three))["shadow"]["requests"] == 4 and each)
    assert [found["shadow"][key] for key in ("agreement", "largestDifference", "errors")] == [0, 1, 0]
    assert found["versions"]["3"]["requests"] == 0
    assert change(server, three, replay_tolerance=1, shadow=3).ok
    wait_for(lambda: ask(server, three) and release(server, three)["shadow"]["agreement"])
    assert change(server, three, shadow="none").ok
    assert ask(server, three) == 3


def test_callers_do_not_wait_for_a_stuck_shadow_or_see_it_die(server, tmp_path):
    save_version(tmp_path / "m", "code", 1)
    stuck = waiting_for(tmp_path / "go")
    save_version(tmp_path / "m", "code", 2, f"({stuck}, __import__('os')._exit(1))")
    server.load("stuck", tmp_path / "m", shadow=2)
    assert {ask(server, "stuck") for _ in range(70)} == {1}
    assert release(server, "stuck")["shadow"]["dropped"] > 0
    (tmp_path / "go").touch()
    wait_for(lambda: release(server, "stuck")["shadow"]["errors"])
    assert ask(server, "stuck") == 1


def test_a_version_that_fails_gives_its_share_away_and_can_be_rolled_back(server, tmp_path):
    save_version(tmp_path / "m", "code", 1)
    folder = save_version(tmp_path / "m", "code", 2)
    source = (folder / "handler.py").read_text()
    (folder / "handler.py").write_text(f"import os\nassert not os.path.exists('{tmp_path}/broken')\n{source}")
    server.load("m", tmp_path / "m", traffic="1:1,2:9")
    (tmp_path / "broken").touch()
    (worker,) = server.get("/models/m/2").json()["workers"]
    next(each for each in server.descendants() if each.pid == worker["pid"]).kill()
    wait_for(lambda: release(server)["versions"]["1"]["share"] == 1)
    assert {ask(server) for _ in range(8)} == {1}
    wait_for(lambda: release(server)["versions"]["2"]["status"] == "FAILED")
    assert ask(server) == 1
    assert change(server, default_version=1).ok
    assert ask(server) == 1


def test_every_route_follows_the_rule_and_names_the_version(server, tmp_path):
    for number in (1, 2):
        save_version(tmp_path / "m", "tf", number)
    server.load("routes", tmp_path / "m", traffic="1:1", shadow=2, replay_tolerance=1)
    assert ask(server, "routes", "/v1/models/{}:predict") == 1
    assert ask(server, "routes", **{"X-Amzn-SageMaker-Custom-Attributes": "tfs-model-version=2"}) == 2
    inputs = [{"name": "x", "datatype": "FP32", "shape": [1], "data": [0]}]
    for binary in (False, True):
        body = {"inputs": inputs, "parameters": {"binary_data_output": binary}}
        assert server.post("/v2/models/routes/infer", json=body).headers["X-Model-Version"] == "1"
    for accept in ("text/csv", "application/x-npy"):
        assert server.invoke("routes", json={"instances": [0]}, headers={"Accept": accept}).ok
    assert server.invoke("routes", json={"instances": ["a"]}).headers["X-Model-Version"] == "1"
    tensor = {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 1}]}, "float_val": [0]}
    request = protos.predict_pb2.PredictRequest(model_spec={"name": "routes"}, inputs={"x": tensor})
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        _, call = protos.prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict.with_call(
            request, 60
        )
    assert dict(call.trailing_metadata())["x-model-version"] == "1"
    shadow = wait_for(lambda: (each := release(server, "routes")["shadow"])["requests"] == 6 and each)
    assert (shadow["agreement"], shadow["largestDifference"]) == (1, 1)


def test_the_commands(server, tmp_path):
    for number in (1, 2):
        save_version(tmp_path / "m", "code", number)
    server.load("m", tmp_path / "m", max_idle_time=0.2)
    assert re.search(r"^1 +READY +90% ", command(server, "traffic", "m", "1:90,2:10"), re.MULTILINE)
    assert "pinned to version 1" in command(server, "rollback", "m")
    assert re.search(r"^1 +READY +100% .* pinned$", command(server, "ls", "m"), re.MULTILINE)
    command(server, "pin", "m", "--clear")
    assert ask(server) == 2
    wait_for(lambda: release(server)["versions"]["1"]["status"] == "STORED")


@pytest.mark.parametrize("kind", ["code", "onnx"])
def test_a_stored_models_rule_and_scaling_outlast_eviction_reload_and_restart(start_server, tmp_path, kind):
    for name, number in (("m", 1), ("m", 2), ("other", 1)):
        save_version(tmp_path / "store" / name, kind, number)
    flags = (
        "--store",
        tmp_path / "store",
        "--max-models",
        1,
        "--store-poll",
        0.1,
        "--state-dir",
        tmp_path / "state",
    )
    server = start_server(*flags, "--http-workers", 1)
    assert server.post("/models/m/rollback").ok
    assert change(server, min_worker=2).ok

    def holds():
        return (ask(server), server.describe("m")["minWorkers"]) == (1, 2)

    assert ask(server, "other") == 1
    assert holds()
    with traffic(lambda: ask(server), clients=1) as answers:
        save_version(tmp_path / "store/m", kind, 3)
        wait_for(lambda: "3" in release(server)["versions"])
    assert (set(answers), holds()) == ({1}, True)
    server.stop()
    server = start_server(*flags, "--http-workers", 1)
    assert holds()
    command(server, "pin", "m", "--clear")
    assert ask(server) == 3

    shutil.copytree(tmp_path / "store/m", shared := tmp_path / "shared")
    (shared / "mms.toml").write_text("traffic = { 1 = 0, 2 = 100 }")
    shared.rename(tmp_path / "store/shared")
    assert ask(server, "shared") == 2


def test_a_loaded_models_weights_outlast_a_restart(start_server, tmp_path):
    flags = ("--multi-model", "--state-dir", tmp_path / "state", "--http-workers", 1)
    server = start_server(*flags)
    for number in (1, 2):
        server.load("m", save_version(tmp_path / "m", "code", number), model_version=number)
    assert change(server, traffic="1:1,2:0").ok
    server.stop()
    assert ask(start_server(*flags)) == 1
