import importlib
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import yaml
from google.protobuf.descriptor_pool import DescriptorPool
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from mms.protocols.tf_serving import protos, tensor_proto
from tests.server.test_onnx import doubler
from tests.support.faults import traffic, wait_for_more
from tests.support.packing import write_files
from tests.support.server import error_of
from tests.support.system import MMS, ROOT, free_ports, wait_for

EXAMPLE = ROOT / "handlers" / "grpc_service"
PROTO = """
    syntax = "proto3";
    package obedient;
    import "parts/text.proto";
    service Predictor { rpc Predict(Text) returns (Text); }
"""
PARTS = 'syntax = "proto3"; package obedient; message Text { string text = 1; }'
PREDICTOR = """
    import grpc, os, pathlib, time
    import obedient_pb2, obedient_pb2_grpc
    from parts.text_pb2 import Text
    def hold(folder):
        (pathlib.Path(folder) / "held").touch()
        while not (pathlib.Path(folder) / "go").exists():
            time.sleep(0.01)
        return "released"
    class PythonPredictor:
        def __init__(self, config, proto_module_pb2):
            assert proto_module_pb2 is obedient_pb2
            self.config = config
        def predict(self, payload, context):
            return Text(text=str(eval(payload.text)))
"""


def project(folder, predictor=PREDICTOR, proto=PROTO, parts=PARTS, **fields):
    fields = {"type": "python", "path": "predictor.py", "protobuf_path": "obedient.proto", **fields}
    files = {"predictor.py": predictor, "obedient.proto": proto, "parts/text.proto": parts}
    return write_files(
        folder, files | {"cortex.yaml": yaml.dump([{"name": "obedient", "predictor": fields}])}
    )


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    """Imports a module that protoc has generated, as a user's client would."""
    folder = project(tmp_path_factory.mktemp("stubs"))
    shutil.copy(EXAMPLE / "outliers.proto", folder)
    command = ["-m", "grpc_tools.protoc", "-I.", "--python_out=.", "--grpc_python_out=."]
    files = ["outliers.proto", "obedient.proto", "parts/text.proto"]
    subprocess.run([sys.executable, *command, *files], cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module


def start(starter, *flags, **options):
    (port,) = free_ports(1)
    server = starter("--grpc-port", port, "--http-workers", 1, *flags, **options)
    server.channel = grpc.insecure_channel(
        f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 200)]
    )
    return server


@pytest.fixture(scope="module")
def _serving(start_lasting_server, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    server = start(start_lasting_server, "--store", store, "--store-poll", 0.1, "--max-body-mb", 1)
    server.store = store
    yield server
    server.channel.close()
    server.stop()


@pytest.fixture
def server(_serving):
    yield _serving
    for entry in _serving.store.iterdir():
        shutil.rmtree(entry)
    _serving.unload_all()


@pytest.fixture
def ask(server, stubs):
    """Has the obedient predictor evaluate some code."""
    stub = stubs("obedient_pb2_grpc").PredictorStub(server.channel)

    def ask(code, model=None, **options):
        metadata = [("mms-model", model)] if model else []
        message = stubs("parts.text_pb2").Text(text=code)
        return stub.Predict(message, **{"metadata": metadata, "timeout": 30, **options}).text

    ask.stub = stub
    return ask


def failure(code, call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    assert raised.value.code() == code, raised.value
    return raised.value.details()


def prediction_stub(server):
    return protos.prediction_service_pb2_grpc.PredictionServiceStub(server.channel)


def predict(server, name, values, version=None, dtype=np.float32, **fields):
    spec = {"name": name, "version": None if version is None else {"value": version}}
    request = protos.predict_pb2.PredictRequest(model_spec=spec, **fields)
    tensor_proto.fill(request.inputs["x"], np.array(values, dtype), as_content=True)
    (output,) = prediction_stub(server).Predict(request, timeout=60).outputs.values()
    return tensor_proto.to_array(output).tolist()


def signatures(server, name):
    request = protos.get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": name}, metadata_field=["signature_def"]
    )
    found = protos.get_model_metadata_pb2.SignatureDefMap()
    prediction_stub(server).GetModelMetadata(request).metadata["signature_def"].Unpack(found)
    return found.signature_def


def health(server, name=""):
    reply = health_pb2_grpc.HealthStub(server.channel).Check(health_pb2.HealthCheckRequest(service=name))
    return reply.ServingStatus.Name(reply.status)


def test_saved_models_by_name_version_and_from_the_store(server, models):
    shutil.copytree(models / "versions", server.store / "stored")
    assert predict(server, "stored", [1]) == [3]
    assert predict(server, "stored", [1], version=1) == [2]
    failure(StatusCode.NOT_FOUND, predict, server, "stored", [1], version=3)
    failure(StatusCode.NOT_FOUND, predict, server, "unknown", [1])
    failure(StatusCode.INVALID_ARGUMENT, predict, server, "", [1])
    failure(StatusCode.INVALID_ARGUMENT, predict, server, "stored", [1], dtype=np.int64)
    failure(StatusCode.RESOURCE_EXHAUSTED, predict, server, "stored", np.zeros(300_000))
    managing = protos.model_service_pb2_grpc.ModelServiceStub(server.channel)
    status = managing.GetModelStatus(
        protos.get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "stored"})
    )
    assert {(each.version, each.state) for each in status.model_version_status} == {(1, 30), (2, 30)}
    reload = protos.model_management_pb2.ReloadConfigRequest()
    failure(StatusCode.PERMISSION_DENIED, managing.HandleReloadConfigRequest, reload)

    server.load("half", models / "half", model_version="7")
    check_half(server, version=7)
    (gateway,) = server.descendants("mms-grpc")
    assert "libtensorflow" not in Path(f"/proc/{gateway.pid}/maps").read_text()


def check_half(server, version):
    assert predict(server, "half", [2], version) == [3]
    assert signatures(server, "half")["serving_default"].inputs["x"].dtype == protos.types_pb2.DT_FLOAT
    examples = {
        "example_list": {"examples": [{"features": {"feature": {"x": {"float_list": {"value": [2]}}}}}]}
    }
    spec = {"name": "half", "version": {"value": version}, "signature_name": "regress"}
    stub, regression = prediction_stub(server), protos.regression_pb2.RegressionRequest
    assert stub.Regress(regression(model_spec=spec, input=examples)).result.regressions[0].value == 3
    task = {"model_spec": spec, "method_name": "tensorflow/serving/regress"}
    reply = stub.MultiInference(protos.inference_pb2.MultiInferenceRequest(tasks=[task], input=examples))
    assert reply.results[0].regression_result.regressions[0].value == 3
    unknown = protos.predict_pb2.PredictRequest(model_spec=spec | {"signature_name": "other"})
    failure(StatusCode.FAILED_PRECONDITION, stub.Predict, unknown)


def test_tf_serving_as_a_child_in_single_model_mode(start_server, models, tmp_path):
    shutil.copytree(models / "half", tmp_path / "models" / "half")
    binary = write_files(tmp_path, {"tensorflow_model_server": f'#!/bin/sh\nexec {MMS} engine "$@"\n'})
    (binary / "tensorflow_model_server").chmod(0o755)
    env = {"MMS_ENGINE": "binary", "PATH": f"{binary}:{os.environ['PATH']}"}
    server = start(start_server, tmp_path / "models", env=env)
    check_half(server, version=1)
    assert health(server) == health(server, "half") == "SERVING"
    server.channel.close()


def test_onnx(server, tmp_path):
    server.load("m", doubler(tmp_path / "model.onnx").parent)
    assert predict(server, "m", [[1, 2]]) == [[2, 4]]
    assert [
        each.size for each in signatures(server, "m")["serving_default"].inputs["x"].tensor_shape.dim
    ] == [-1, 2]
    assert "float32" in failure(StatusCode.INVALID_ARGUMENT, predict, server, "m", [[1, 2]], dtype=np.int64)
    failure(StatusCode.INVALID_ARGUMENT, predict, server, "m", [[1, 2]], output_filter=["z"])
    classify = protos.classification_pb2.ClassificationRequest(model_spec={"name": "m"})
    assert "ONNX" in failure(StatusCode.INVALID_ARGUMENT, prediction_stub(server).Classify, classify)


def test_the_example_in_all_four_shapes(server, stubs):
    server.load("m", EXAMPLE, threads=1)
    messages, stub = stubs("outliers_pb2"), stubs("outliers_pb2_grpc").DetectorStub(server.channel)
    readings = [messages.Reading(value=each) for each in (20, 30, 0, 22)]
    assert stub.Score(readings[1]) == messages.Verdict(score=5, is_outlier=True)
    assert [each.score for each in stub.ScoreEach(messages.Series(readings=readings))] == [0, 5, 10, 1]
    assert list(stub.ScoreEach(messages.Series())) == []
    assert stub.FindWorst(iter(readings)).score == 10
    assert stub.FindWorst(iter([])).score == 0

    outgoing = queue.Queue()
    replies = stub.Monitor(iter(outgoing.get, None))
    for reading, score in zip(readings, [0, 5, 10, 1], strict=True):
        outgoing.put(reading)
        assert next(replies).score == score
    failure(StatusCode.DEADLINE_EXCEEDED, stub.Score, readings[0], timeout=0.2)  # the stream has the thread
    replies.cancel()
    outgoing.put(None)
    assert stub.Score(readings[3], timeout=10).score == 1

    replies = stub.Monitor(iter([readings[1], messages.Reading(value=float("nan"))]))
    assert next(replies).is_outlier
    assert "finite" in failure(StatusCode.INVALID_ARGUMENT, next, replies)
    assert "--grpc-port" in error_of(server.invoke("m"), 400)
    assert "Python code" in failure(StatusCode.FAILED_PRECONDITION, predict, server, "m", [1])


def test_context_errors_and_deadlines(server, ask, stubs, tmp_path):
    server.load("m", project(tmp_path), timeout=0.5)
    echo = (
        "context.send_initial_metadata(m := context.invocation_metadata()), context.set_trailing_metadata(m)"
    )
    _, call = ask.stub.Predict.with_call(
        stubs("parts.text_pb2").Text(text=echo), metadata=[("a-bin", b"\xff")]
    )
    assert ("a-bin", b"\xff") in call.initial_metadata()
    assert ("a-bin", b"\xff") in call.trailing_metadata()
    assert "ZeroDivisionError" in failure(StatusCode.INTERNAL, ask, "1 / 0")
    failure(StatusCode.DATA_LOSS, ask, "context.set_code(grpc.StatusCode.DATA_LOSS)")
    long = failure(StatusCode.OUT_OF_RANGE, ask, "context.abort(grpc.StatusCode.OUT_OF_RANGE, 'x' * 99999)")
    assert long.endswith("TRUNCATED")
    assert 0.3 < float(ask("context.time_remaining()")) <= 0.5
    assert float(ask("context.time_remaining()", timeout=0.25)) < 0.3
    assert "0.5 s" in failure(StatusCode.DEADLINE_EXCEEDED, ask, "time.sleep(0.7)")
    failure(StatusCode.UNIMPLEMENTED, server.channel.unary_unary("/obedient.Predictor/Other"), b"")
    failure(StatusCode.INVALID_ARGUMENT, server.channel.unary_unary("/obedient.Predictor/Predict"), b"\xff")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"proto": PROTO.replace("(Text);", "(Txt);")}, 'obedient.proto:5:48: "Txt" is not defined'),
        ({"proto": PROTO.replace("rpc Predict", "rpc Other")}, "one RPC, named Predict"),
        ({"predictor": PREDICTOR.replace("proto_module_pb2", "module_proto_pb2")}, "module_proto_pb2"),
        ({"predictor": PREDICTOR.replace(", proto_module_pb2", "")}, "must take proto_module_pb2"),
        ({"predictor": PREDICTOR.replace("context", "headers")}, "parameter headers"),
        ({"predictor": PREDICTOR + "        def post_predict(self): pass\n"}, "cannot have post_predict"),
        ({"server_side_batching": {"max_batch_size": 2, "batch_interval": "1s"}}, "server_side_batching"),
    ],
)
def test_refusals(server, tmp_path, changes, cause):
    assert cause in server.try_load("m", project(tmp_path, **changes)).json()["error"]


def test_models_that_share_names_with_health_and_reflection(server, ask, tmp_path):
    def fields(pool):
        method = pool.FindServiceByName("obedient.Predictor").methods[0]
        return list(method.input_type.fields_by_name)

    def reflected():
        return ProtoReflectionDescriptorDatabase(server.channel)

    failure(StatusCode.UNIMPLEMENTED, ask, "1")
    watch = health_pb2_grpc.HealthStub(server.channel).Watch(health_pb2.HealthCheckRequest(service="a"), 30)
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVICE_UNKNOWN
    server.load("a", project(tmp_path / "a", config={"is": "a"}))
    assert any(each.status == each.SERVING for each in watch)
    watch.cancel()
    server.load(
        "b", project(tmp_path / "b", parts=PARTS.replace("}", "bool more = 2; }"), config={"is": "b"})
    )
    assert "a, b" in failure(StatusCode.INVALID_ARGUMENT, ask, "1")
    assert [ask("self.config['is']", each) for each in "ab"] == ["a", "b"]
    failure(StatusCode.NOT_FOUND, ask, "1", "c")
    assert {health(server, each) for each in ("", "b", "obedient.Predictor")} == {"SERVING"}
    assert fields(DescriptorPool(reflected())) == ["text"]
    server.unload("a")
    assert fields(DescriptorPool(reflected())) == ["text", "more"]
    pool = DescriptorPool(reflected())
    assert all(pool.FindServiceByName(each).methods for each in reflected().get_services())
    assert {"obedient.Predictor", "tensorflow.serving.PredictionService"} < set(reflected().get_services())
    server.unload("b")
    assert "obedient.Predictor" not in reflected().get_services()
    failure(StatusCode.NOT_FOUND, health, server, "b")


def test_traffic_through_scaling_and_a_killed_instance(server, ask, tmp_path):
    server.load("m", project(tmp_path), retry=True)
    with traffic(lambda: int(ask("time.sleep(0.002) or os.getpid()"))) as pids:
        assert server.request("PUT", "/models/m?min_worker=2&synchronous=true").ok
        wait_for(lambda: len(set(pids)) == 2, "both instances to answer")
        os.kill(pids[0], signal.SIGKILL)
        wait_for(lambda: len(set(pids)) == 3, "the replacement to answer")
        assert server.request("PUT", "/models/m?min_worker=1&synchronous=true").ok
        wait_for_more(pids)
    assert len(set(pids[-8:])) == 1


def test_traffic_through_a_store_swap(server, ask):
    project(server.store / "obedient", config={"is": "old"})
    with traffic(lambda: ask("self.config['is']"), clients=2) as answers:
        project(server.store / "obedient", config={"is": "newer"})
        wait_for(lambda: answers[-1] == "newer", "the new version to answer")
    assert set(answers) == {"old", "newer"}


def test_a_full_queue_and_a_crash(server, ask, tmp_path, pool):
    server.load("m", project(tmp_path / "m"), job_queue_size=1)
    calls = [pool.submit(ask, f"hold({str(tmp_path)!r})") for _ in range(3)]
    refused = wait_for(lambda: next((each for each in calls if each.done()), None))
    assert "queue" in failure(StatusCode.UNAVAILABLE, refused.result)
    (tmp_path / "go").touch()
    assert [each.result() for each in calls if each is not refused] == ["released"] * 2
    assert "exited with code 9" in failure(StatusCode.INTERNAL, ask, "os._exit(9)")
    assert ask("1") == "1"


def test_a_killed_gateway_is_replaced_and_sigterm_finishes_calls(start_server, stubs, tmp_path, pool):
    server = start(start_server, project(tmp_path / "m"))
    stub = stubs("obedient_pb2_grpc").PredictorStub(server.channel)
    (gateway,) = server.descendants("mms-grpc")
    gateway.kill()
    wait_for(lambda: server.log.count("serving gRPC") == 2, "a new gateway")
    watch = health_pb2_grpc.HealthStub(server.channel).Watch(
        health_pb2.HealthCheckRequest(), 30, wait_for_ready=True
    )
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    held = pool.submit(stub.Predict, stubs("parts.text_pb2").Text(text=f"hold({str(tmp_path)!r})"))
    wait_for((tmp_path / "held").exists, "the call to start")
    server.process.terminate()
    assert [each.status for each in watch] == [health_pb2.HealthCheckResponse.NOT_SERVING]
    (tmp_path / "go").touch()
    assert held.result().text == "released"
    assert server.process.wait(20) == 0


def test_only_tf_servings_calls_and_reflection_import_its_package(start_server, stubs, tmp_path):
    asked = tmp_path / "asked"
    absent = f"open({str(asked)!r}, 'w').close(); raise ImportError('not installed')"
    path = write_files(tmp_path / "path", {"tensorflow_serving/__init__.py": absent})
    server = start(start_server, EXAMPLE, env={"PYTHONPATH": str(path)})
    with server.channel:
        reading = stubs("outliers_pb2").Reading(value=30)
        assert stubs("outliers_pb2_grpc").DetectorStub(server.channel).Score(reading, timeout=30).score == 5
        assert health(server) == "SERVING"
        assert not asked.exists()

        assert "tensorflow-serving-api" in failure(StatusCode.UNIMPLEMENTED, predict, server, "m", [1.0])
        assert asked.exists()
        services = ProtoReflectionDescriptorDatabase(server.channel).get_services()
        assert "outliers.Detector" in services
        assert "tensorflow.serving.PredictionService" not in services


def test_reflection_describes_tf_serving_before_any_call(start_server):
    server = start(start_server, "--multi-model")
    with server.channel:
        pool = DescriptorPool(ProtoReflectionDescriptorDatabase(server.channel))
        assert "Predict" in pool.FindServiceByName("tensorflow.serving.PredictionService").methods_by_name


def test_a_busy_port_stops_the_start(start_server):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        server = start_server("--multi-model", "--grpc-port", port, wait=False)
        assert server.process.wait(30) != 0
    (line,) = server.log.splitlines()
    assert f"port {port}: Address already in use" in line
