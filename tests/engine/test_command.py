"""`mms engine` as a program: its flags, its config files, its start-up and its ways to fail."""

import shutil
import signal
import socket
import subprocess
from importlib.metadata import version

import grpc
import pytest
import requests
from grpc_health.v1 import health_pb2, health_pb2_grpc

from mms.core.errors import StatusError
from mms.engine import config
from mms.engine.flags import Flags, parse
from mms.tensors.batching import BatchPolicy
from tests.engine.embedded import listing, model, publish
from tests.support.system import MMS, free_ports, is_listening, wait_for


def run(*flags):
    command = [MMS, "engine", "--host=127.0.0.1", f"--port={free_ports(1)[0]}", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def predict(engine, name, instances):
    url = f"http://127.0.0.1:{engine.rest_port}/v1/models/{name}:predict"
    return requests.post(url, json={"instances": instances}, timeout=30)


def model_list(**base_paths):
    entry = "config: {{ name: '{}' base_path: '{}' model_platform: 'tensorflow' }}"
    return f"model_config_list: {{ {' '.join(entry.format(*pair) for pair in base_paths.items())} }}"


def write(path, text):
    """Replace the file in one step, because an engine may be polling it."""
    path.with_suffix(".new").write_text(text)
    return str(path.with_suffix(".new").replace(path))


@pytest.fixture
def log(tmp_path):
    """A file for an engine's output: `log.streams` for Popen, and `log.wait_for(text)`."""
    path = tmp_path / "log"
    with path.open("w") as file:
        file.streams = {"stdout": file, "stderr": file}
        file.wait_for = lambda text: wait_for(lambda: text in path.read_text(), repr(text))
        yield file


@pytest.mark.parametrize(
    ("argv", "expected", "unknown"),
    [
        (["--port=1", "--port=2", "--model_name=a=b"], Flags(port=2, model_name="a=b"), []),
        (
            ["--enable_batching", "--enable_model_warmup=0"],
            Flags(enable_batching=True, enable_model_warmup=False),
            [],
        ),
        (["--load_retry_interval_micros=5000000000"], Flags(load_retry_interval_micros=5 * 10**9), []),
        (["--port", "1", "--rest_api=2"], Flags(), ["--port", "1", "--rest_api=2"]),
    ],
)
def test_flags_are_read_as_the_binary_reads_them(argv, expected, unknown):
    assert parse(argv) == (expected, unknown)


@pytest.mark.parametrize("flag", ["--port=", "--port=1.5", "--port=3000000000", "--enable_batching=yes"])
def test_a_value_of_the_wrong_type_is_refused(flag):
    with pytest.raises(StatusError, match="Couldn't interpret value"):
        parse([flag])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"port": 0}, "--grpc_socket_path"),
        ({"model_base_path": ""}, "--model_config_file"),
        ({"batching_parameters_file": "/b"}, "needs --enable_batching"),
        ({"rest_api_port": 65536}, "between 0 and 65535"),
        ({"rest_api_num_threads": 0}, "at least 1"),
    ],
)
def test_flags_that_cannot_work_are_named(changes, cause):
    with pytest.raises(StatusError, match=cause):
        Flags(**{"model_base_path": "/m", **changes}).check()


def test_session_parallelism_sets_both_pools_unless_either_is_given():
    session = ["--tensorflow_session_parallelism=4"]
    intra, inter = ["--tensorflow_intra_op_parallelism=2"], ["--tensorflow_inter_op_parallelism=3"]
    assert parse(session)[0].parallelism() == (4, 4)
    assert parse(session + intra)[0].parallelism() == (2, 0)
    assert parse(intra + inter)[0].parallelism() == (2, 3)
    with pytest.raises(StatusError, match="not all three"):
        parse([*session, *intra, *inter, "--model_base_path=/m"])[0].check()


def test_grpc_addresses_and_arguments():
    assert Flags().grpc_addresses() == ["0.0.0.0:8500"]
    assert Flags(host="::1", grpc_socket_path="/s").grpc_addresses() == ["[::1]:8500", "unix:/s"]
    assert Flags(grpc_channel_arguments="a=-1,b=x").channel_arguments() == [("a", -1), ("b", "x")]
    with pytest.raises(StatusError, match="key=value"):
        Flags(grpc_channel_arguments="a").channel_arguments()


def test_the_config_file_overrides_the_model_flags(tmp_path):
    text = """model_config_list { config {  # a comment
        name: "m", base_path: '/m' model_platform: 'tensor' 'flow'
        model_version_policy: { specific: { versions: [1, 2] } } version_labels { key: 'stable' value: 1 }
    } }"""
    flags = Flags(model_config_file=write(tmp_path / "models", text), model_base_path="/other")
    assert config.server_config(flags) == listing(
        model("/m", labels={"stable": 1}, specific={"versions": [1, 2]})
    )


def batch_policy(tmp_path, text):
    flags = Flags(enable_batching=True, batching_parameters_file=write(tmp_path / "batching", text))
    return config.batch_policy(flags)


def test_batching_parameters(tmp_path):
    text = """max_batch_size { value: 8 } batch_timeout_micros { value: 1000 }
        max_enqueued_batches { value: 3 } num_batch_threads { value: 5 }
        thread_pool_name { value: "pool" } pad_variable_length_inputs: true """
    assert batch_policy(tmp_path, text + "allowed_batch_sizes: [2, 8]") == BatchPolicy(
        8, 0.001, 5, 3, (2, 8), True
    )
    splitting = "enable_large_batch_splitting { value: true } max_execution_batch_size { value: 4 }"
    assert batch_policy(tmp_path, text + splitting) == BatchPolicy(4, 0.001, 5, 6, (), True)
    default = config.batch_policy(Flags(enable_batching=True))
    assert (default.max_size, default.delay_s, default.max_queued_batches) == (1000, 0, 10)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_batch_size: 8", "Invalid protobuf file"),
        ("max_batch_size { value: 0 }", "max_batch_size must be at least 1"),
        ("allowed_batch_sizes: [2, 8]", "end at 1000"),
        ("allowed_batch_sizes: [8, 2, 1000]", "must ascend"),
    ],
)
def test_bad_batching_parameters_are_named(tmp_path, text, cause):
    with pytest.raises(StatusError, match=cause):
        batch_policy(tmp_path, text)


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ("enable: true", "/monitoring/prometheus/metrics"),
        ("enable: true path: '/m'", "/m"),
        ("path: '/m'", None),
    ],
)
def test_monitoring_config(tmp_path, fields, path):
    file = write(tmp_path / "monitoring", f"prometheus_config {{ {fields} }}")
    assert config.metrics_path(Flags(monitoring_config_file=file)) == path


def test_version():
    result = run("--version")
    server, library = result.stdout.splitlines()
    assert result.returncode == 0
    assert server.startswith("TensorFlow ModelServer: 2.")
    assert library == f"TensorFlow Library: {version('tensorflow')}"


def test_an_unparsable_value_exits_with_255():
    result = run("--port=x")
    assert result.returncode == 255
    assert "Couldn't interpret value x for flag port." in result.stdout


def assert_failed_to_start(result, cause):
    assert result.returncode == 255
    assert result.stdout.startswith("Failed to start server. Error: ")
    assert cause in result.stdout
    assert "Traceback" not in result.stderr


def test_a_missing_config_file_stops_start_up(tmp_path):
    assert_failed_to_start(run(f"--model_config_file={tmp_path}/absent"), "NOT_FOUND: Cannot read")


def test_a_config_file_that_cannot_be_parsed_is_logged(tmp_path):
    result = run(f"--model_config_file={write(tmp_path / 'models', 'nonsense {')}")
    assert_failed_to_start(result, "Invalid protobuf file")
    assert "Invalid protobuf file" in result.stderr


def test_tflite_stops_start_up_at_once(tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/model.tflite").touch()
    result = run(f"--model_base_path={tmp_path}", "--prefer_tflite_model=true")
    assert_failed_to_start(result, "TFLite is not supported")


def test_a_broken_model_stops_start_up_after_its_retries(tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/saved_model.pb").write_text("not a model")
    result = run(
        f"--model_base_path={tmp_path}", "--max_num_load_retries=2", "--load_retry_interval_micros=1"
    )
    assert_failed_to_start(result, "version 1 of default")
    assert result.stderr.count("Cannot load version 1") == 3


def test_a_taken_grpc_port_stops_start_up(models):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert_failed_to_start(run(f"--model_base_path={models}/half", f"--port={port}"), f"127.0.0.1:{port}")


def test_grpc_serves_on_when_the_rest_port_is_taken(start_engine, models, tmp_path, log):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        engine = start_engine(
            f"--model_base_path={models}/half",
            f"--rest_api_port={holder.getsockname()[1]}",
            "--port=0",
            f"--grpc_socket_path={tmp_path}/s",
            "--enable_grpc_healthcheck_service",
            wait=False,
            **log.streams,
        )
        log.wait_for("Failed to start HTTP Server")
    with grpc.insecure_channel(f"unix:{tmp_path}/s") as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
    assert health.status == health.SERVING
    engine.process.send_signal(signal.SIGINT)
    assert engine.process.wait(30) == -signal.SIGINT


def test_ports_open_with_the_first_version_and_later_ones_are_found(start_engine, models, tmp_path, log):
    engine = start_engine(f"--model_base_path={tmp_path}/m", "--no_such_flag", wait=False, **log.streams)
    log.wait_for("unknown argument: --no_such_flag")
    log.wait_for(f"Could not find base path {tmp_path}/m")
    assert not is_listening(engine.grpc_port) and not is_listening(engine.rest_port)

    shutil.copytree(models / "half", tmp_path / "upload").rename(tmp_path / "m")
    engine.wait_until_listening()
    assert predict(engine, "default", [2.0]).json() == {"predictions": [3.0]}
    publish(models / "versions/2", tmp_path / "m/2")
    wait_for(lambda: predict(engine, "default", [2.0]).json() == {"predictions": [4.0]}, "the next version")
    engine.process.terminate()
    assert engine.process.wait(30) == -signal.SIGTERM


def test_the_config_is_reread_and_a_bad_one_is_only_logged(start_engine, models, tmp_path, log):
    file = tmp_path / "models"
    flags = f"--model_config_file={write(file, model_list(old=models / 'half'))}"
    engine = start_engine(flags, "--model_config_file_poll_wait_seconds=1", **log.streams)

    write(file, "model_config_list {")
    log.wait_for("Invalid protobuf file")
    assert predict(engine, "old", [2.0]).json() == {"predictions": [3.0]}

    write(file, model_list(new=models / "versions"))
    assert wait_for(lambda: predict(engine, "new", [2.0])).json() == {"predictions": [4.0]}
    assert predict(engine, "old", [2.0]).status_code == 404
    engine.stop()


def test_flags_reach_the_batcher_and_the_rest_server(start_engine, models, oddities, tmp_path):
    listed = model_list(centred=oddities / "centred", spin=models / "spin")
    batching = "max_batch_size { value: 4 } allowed_batch_sizes: 4"
    engine = start_engine(
        f"--model_config_file={write(tmp_path / 'models', listed)}",
        "--enable_batching=true",
        f"--batching_parameters_file={write(tmp_path / 'batching', batching)}",
        f"--monitoring_config_file={write(tmp_path / 'monitoring', 'prometheus_config { enable: true }')}",
        "--rest_api_enable_cors_support",
        "--rest_api_timeout_in_ms=1500",
    )
    reply = predict(engine, "centred", [[1, 2], [3, 2]])
    assert reply.json() == {"predictions": [[-1, 0], [1, 0]]}
    assert reply.headers["Access-Control-Allow-Origin"] == "*"
    assert predict(engine, "spin", [10**8]).status_code == 504
    metrics = requests.get(f"http://127.0.0.1:{engine.rest_port}/monitoring/prometheus/metrics", timeout=30)
    assert 'request_count{model_name="centred",status="OK"} 1' in metrics.text
    engine.stop()
