import gzip
import json
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
import requests

from mms.protocols.tf_serving import protos, tensor_proto
from tests.support.server import error_of
from tests.support.system import is_listening

AVAILABLE = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes"


def test_load_predict_unload(server, models):
    text = server.load("m", models / "half").json()["success"]
    ports = re.fullmatch(
        r"Successfully loaded model m, listening on rest port (\d+) and grpc port (\d+)\.", text
    )
    assert server.predict("m", [1, 2, 5]) == [2.5, 3, 4.5]

    described = server.describe("m")
    (worker,) = described["workers"]
    assert described["model"] == {"model_version_status": [{"version": "1", **AVAILABLE}]}
    assert (described["modelName"], described["modelUrl"]) == ("m", str(models / "half"))
    assert (worker["restPort"], worker["grpcPort"]) == (int(ports[1]), int(ports[2]))
    assert worker["memoryUsage"] > 2**20
    assert psutil.Process(worker["pid"]).ppid() == server.process.pid

    assert server.unload("m").json()["success"] == "Successfully unloaded model m."
    assert not psutil.pid_exists(worker["pid"])
    assert not is_listening(worker["restPort"])
    for reply in (server.invoke("m"), server.get("/models/m"), server.unload("m")):
        assert "Model m is not loaded yet" in error_of(reply, 404)


def test_an_instance_speaks_tf_serving_on_its_own_loopback_ports(server, models):
    server.load("m", models / "half")
    (worker,) = server.workers("m")
    reply = requests.post(f"http://127.0.0.1:{worker['restPort']}/v1/models/m:predict", json={"inputs": [2]})
    assert reply.json() == {"outputs": [3.0]}

    request = protos.predict_pb2.PredictRequest(model_spec={"name": "m"})
    tensor_proto.fill(request.inputs["x"], np.array([4], np.float32))
    with grpc.insecure_channel(f"127.0.0.1:{worker['grpcPort']}") as channel:
        answer = protos.prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request)
    assert list(answer.outputs["y"].float_val) == [4.0]
    listening = [each for each in psutil.Process(worker["pid"]).net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip.endswith("127.0.0.1") for each in listening] == [True, True]


def test_every_front_end_worker_agrees_once_a_call_is_answered(server, models):
    with ThreadPoolExecutor(8) as pool:
        for _ in range(4):
            server.load("m", models / "half")
            assert list(pool.map(lambda _: server.predict("m", [2]), range(16))) == [[3]] * 16
            server.unload("m")
            assert set(pool.map(lambda _: server.get("/models/m").status_code, range(16))) == {404}


def test_parallel_loads_get_their_own_processes_and_one_name_is_loaded_once(server, models):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda name: server.try_load(name, models / "half"), "abcdaaaa"))
    assert sorted(reply.status_code for reply in replies) == [200] * 4 + [409] * 4
    workers = [server.workers(name)[0] for name in "abcd"]
    assert len({each["pid"] for each in workers}) == 4
    assert len({each[port] for each in workers for port in ("restPort", "grpcPort")}) == 8
    assert error_of(server.try_load("a", models / "f3"), 409) == "Model a is already loaded."
    assert server.predict("a", [2]) == [3]


def test_the_list_has_the_form_that_the_client_asks_for(server, models):
    assert server.get("/models").json() == {}
    server.load("v", models / "versions")
    keyed = {"v": {"model_version_status": [{"version": each, **AVAILABLE} for each in "21"]}}
    assert server.get("/models").json() == keyed
    both = server.get("/models", headers={"Accept": "application/json"}).json()
    assert both.keys() == {"v", "models"}
    assert [(each["modelName"], each["modelUrl"]) for each in both["models"]] == [
        ("v", str(models / "versions"))
    ]


def test_custom_attributes_choose_the_version_but_never_the_model(server, models):
    server.load("v", models / "versions")

    def ask(header):
        return server.invoke("v", json={"instances": [0]}, headers={ATTRIBUTES: header})

    assert ask("trace=1").json() == {"predictions": [2]}
    assert ask("tfs-model-version=2, tfs-model-name=other,tfs-model-version=1").json() == {"predictions": [1]}
    assert "Specific(v, 7)" in error_of(ask("tfs-model-version=7"), 404)
    for key in ("tfs-model-name", "tfs-model-version", "tfs-method"):
        assert f"invalid {key}" in error_of(ask(f"{key}=../x"), 400)


def test_a_gzipped_and_a_chunked_body(server, models):
    server.load("m", models / "half")
    body = b'{"instances": [2]}'
    packed = gzip.compress(body[:5]) + gzip.compress(body[5:])
    assert server.invoke("m", data=packed, headers={"Content-Encoding": "gzip"}).json() == {
        "predictions": [3]
    }
    assert server.invoke("m", data=iter([body[:5], body[5:]])).json() == {"predictions": [3]}
    assert "gzip" in error_of(server.invoke("m", data=packed[:-4], headers={"Content-Encoding": "gzip"}), 400)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "JSON object"),
        ('{"model_name": "m"}', "url"),
        ('{"model_name": "m", "url": 5}', "url"),
        ('{"model_name": "../m", "url": "x"}', "model_name"),
        ('{"model_name": "m\\n", "url": "x"}', "model_name"),
        ('{"model_name": "m", "url": "x", "timeout": "soon"}', "timeout"),
        ('{"model_name": "m", "url": "x", "timeuot": 1}', "did you mean timeout"),
    ],
)
def test_a_malformed_load_request(server, body, cause):
    assert cause in error_of(server.post("/models", data=body), 400)


def test_wrong_routes(server, models):
    server.load("m", models / "half")
    assert error_of(server.get("/nothing"), 404) == "Not Found"
    assert "does not contain model name" in error_of(server.post("/invocations"), 400)
    assert error_of(server.request("DELETE", "/models/m/invoke"), 405)
    assert "invalid model_name" in error_of(server.get("/models/a b"), 400)
    assert server.post("/ping").content == b""
    assert server.predict("m", [2]) == [3]


def test_a_failed_load_names_its_cause_and_leaves_nothing(server, models, tmp_path):
    assert "Could not find valid base path" in error_of(server.try_load("m", tmp_path / "absent"), 404)
    shutil.copytree(models / "half", tmp_path / "cut")
    file = tmp_path / "cut" / "1" / "saved_model.pb"
    file.write_bytes(file.read_bytes()[:200])
    assert "saved_model.pb" in error_of(server.try_load("m", tmp_path / "cut"), 500)
    assert server.descendants("mms:") == []
    assert server.get("/models").json() == {}
    server.load("m", models / "half")


def test_ports_come_from_the_safe_range_and_busy_ones_are_skipped(start_server, models):
    # Below the ephemeral ports, which any connection may take.
    low = next(port for port in range(21000, 22000, 10) if not any(map(is_listening, range(port, port + 5))))
    with socket.create_server(("127.0.0.1", low + 1)):
        server = start_server("--multi-model", env={"SAGEMAKER_SAFE_PORT_RANGE": f"{low}-{low + 4}"})
        for name in "ab":
            server.load(name, models / "half")
        used = {server.workers(name)[0][port] - low for name in "ab" for port in ("restPort", "grpcPort")}
        assert used == {0, 2, 3, 4}
        assert error_of(server.try_load("c", models / "half"), 507).startswith("Memory exhausted:")
        server.unload("a")
        server.load("c", models / "half")
    assert server.stop() == 0
    assert server.survivors() == []


def test_the_front_end_passes_the_conformance_cases(server, conformance):
    cases = [
        each
        for each in json.loads((conformance / "cases.json").read_text())
        if "/labels/" not in each["path"]
    ]
    for name in {case["model"] for case in cases} - {None} | {"counter"}:
        server.load(name, conformance / "models" / name)
    for case in cases:
        reply = server.request(
            case["method"], case["path"].replace("/ping", "/other"), data=case["body"].encode()
        )
        assert reply.status_code == case["status"], case["id"]
        if case["expect"] and "ignore_keys" not in case:
            assert reply.json() == case["expect"], case["id"]
        if "error_contains" in case:
            assert case["error_contains"] in reply.json()["error"], case["id"]
    refused = server.try_load("bad", conformance / "models" / "bad_half_plus_two")
    assert refused.status_code >= 400
    assert "saved_model.pb" in refused.json()["error"]


def test_a_template_starts_with_its_first_model_unless_it_is_warmed(start_server):
    assert not start_server("--multi-model", "--http-workers", 1).descendants("mms-template")
    warmed = start_server("--multi-model", "--http-workers", 1, "--warm-templates", "onnx")
    assert len(warmed.descendants("mms-template")) == 1
