"""The real clients of Triton and KServe, in an environment of their own."""

import subprocess
from pathlib import Path

import pytest
import yaml

from tests.released.models import save_adder, save_all
from tests.support.packing import write_files
from tests.support.system import CLIENTS, ROOT, free_ports

pytestmark = pytest.mark.heavy

SCORES = """
    platform: "onnxruntime_onnx"
    max_batch_size: 4
    input [{ name: "x", data_type: TYPE_FP32, dims: [3] }]
    output [{ name: "y", data_type: TYPE_FP32, dims: [3], label_filename: "labels.txt" }]
    optimization { execution_accelerators { cpu_execution_accelerator: [{ name: "openvino" }] } }
"""


def run(script, *arguments):
    command = [CLIENTS / "python", Path(__file__).with_name(script), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_tritonclient_on_a_triton_repository(start_server, tmp_path, transport):
    saved, store, (port,) = save_all(tmp_path / "saved"), tmp_path / "store", free_ports(1)
    for version in (1, 3):
        save_adder(store / f"adder/{version}/model.savedmodel/saved_model.pb", version)
    (saved / "onnx/matrix").rename(store / "scores")
    (saved / "tf/strings").rename(store / "strings")
    files = {"scores/config.pbtxt": SCORES, "scores/labels.txt": "cat\r\ndog\r\neel\r\n"}
    write_files(store, files | {"scripted/config.pbtxt": 'backend: "python"', "scripted/1/model.py": ""})
    server = start_server("--store", store, "--grpc-port", port, env={"MMS_TOKEN": "secret"})
    run("with_tritonclient.py", transport, f"127.0.0.1:{server.port if transport == 'http' else port}")


@pytest.mark.parametrize("runtime", ["tf", "onnx"])
def test_kserve_on_the_serving_runtimes_command(start_server, tmp_path, runtime):
    (container,) = yaml.safe_load((ROOT / "deploy/kserve/runtime.yaml").read_text())["spec"]["containers"]
    (port,), folder = free_ports(1), save_all(tmp_path) / runtime / "matrix"
    swapped = {
        "/mnt/models": folder,
        "--port=8080": "--http-workers=1",
        "--grpc-port=9000": f"--grpc-port={port}",
    }
    server = start_server(
        *(swapped.get(each, each.replace("{{.Name}}", "iris")) for each in container["args"][1:])
    )
    assert server.get(container["readinessProbe"]["httpGet"]["path"]).json() == {"ready": True}
    run("with_kserve.py", server.url, f"127.0.0.1:{port}")
