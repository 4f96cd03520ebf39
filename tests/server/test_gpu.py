"""On a real GPU where there is one, and everywhere on a driver that lists GPUs which nothing can use."""

import contextlib
import importlib.util
import shutil
import subprocess
import sys

import pytest

from mms.core.units import MIB
from mms.instance.gpu import has_context
from mms.system import nvml
from tests.server.test_onnx import doubler
from tests.support.server import error_of
from tests.support.system import wait_for

TORCH = """
import torch

weights = torch.ones(2**26, device="cuda" if torch.cuda.is_available() else "cpu")  # 256 MiB

def handle(data, context):
    if data is None:
        return None
    scratch = torch.empty(data[0]["body"].get("bytes", 0), dtype=torch.uint8, device=weights.device)
    return [{
        "sum": weights[:10].sum().item(),
        "device": str(scratch.device),
        "visible": torch.cuda.device_count(),
        "gpu_id": context.system_properties["gpu_id"],
    }]
"""
PLAIN = "def handle(data, context):\n    return data and ['ok']\n"
FILLER = """
import sys, torch
torch.zeros(1, device="cuda")
held = torch.empty(torch.cuda.mem_get_info()[0] - 200 * 2**20, dtype=torch.uint8, device="cuda")
print("full", flush=True)
sys.stdin.read()
"""
PHANTOM_DRIVER = """
from types import SimpleNamespace

class NVMLError(Exception): ...
def nvmlInit(): ...
def nvmlSystemGetDriverVersion(): return "580.1"
def nvmlDeviceGetCount(): return 3
def nvmlDeviceGetHandleByIndex(gpu): return gpu
def nvmlDeviceGetUUID(gpu): return f"GPU-0000000{gpu}"
def nvmlDeviceGetMemoryInfo(gpu): return SimpleNamespace(free=[2**33, 2**34, 2**20][gpu])
def nvmlDeviceGetComputeRunningProcesses(gpu): return []
"""


def handler(folder, source):
    folder.mkdir(exist_ok=True)
    (folder / "service.py").write_text(source)
    return folder


def load_handler(server, name, folder, **settings):
    return server.try_load(name, folder, handler="service:handle", **settings)


@pytest.mark.skipif(
    not (nvml.uuids() and importlib.util.find_spec("torch")), reason="needs an NVIDIA GPU and PyTorch"
)
class TestRealGpu:
    @pytest.fixture
    def model(self, tmp_path):
        return handler(tmp_path / "torch", TORCH)

    def test_models_share_a_gpu_and_give_its_memory_back(self, server, model):
        before = nvml.free_bytes(0)
        for name in "abc":
            assert load_handler(server, name, model, device="0").status_code == 200
        for name in "abc":
            reply = server.invoke(name, json={}).json()
            assert reply == {"sum": 10, "device": "cuda:0", "visible": 1, "gpu_id": 0}
            (worker,) = server.workers(name)
            assert worker["gpu"] == 0
            assert 256 * MIB < worker["gpuMemoryUsage"] < 2048 * MIB
            assert has_context(worker["pid"])
        assert nvml.free_bytes(0) < before - 3 * 256 * MIB
        server.unload_all()
        wait_for(lambda: nvml.free_bytes(0) > before - 16 * MIB, "the GPU's memory to come back")

    @pytest.mark.parametrize(("device", "used"), [("auto", "cuda:0"), ("*", "cuda:0"), ("cpu", "cpu")])
    def test_the_setting_decides_what_a_handler_sees(self, server, model, device, used):
        assert load_handler(server, "m", model, device=device).status_code == 200
        reply = server.invoke("m", json={}).json()
        assert (reply["device"], reply["visible"]) == (used, int(device != "cpu"))
        assert (server.workers("m")[0]["gpu"] is None) == (device == "cpu")

    def test_starting_cuda_is_not_a_context(self, server, tmp_path):
        assert load_handler(server, "m", handler(tmp_path, PLAIN), device="0").status_code == 200
        assert not has_context(server.workers("m")[0]["pid"])

    def test_a_missing_gpu_is_named(self, server, model):
        assert "no GPU 63" in error_of(load_handler(server, "m", model, device="63"), 400)

    def test_a_full_gpu_is_507_until_there_is_room(self, server, model):
        with full_gpu():
            assert "GPU 0 has" in error_of(load_handler(server, "m", model, device="0"), 507)
        assert load_handler(server, "m", model, device="0").status_code == 200

    def test_running_out_in_a_handler_is_507(self, server, model, tmp_path):
        greedy = handler(tmp_path / "greedy", TORCH.replace("2**26", "2**38"))
        assert "out of memory" in error_of(load_handler(server, "greedy", greedy), 507)
        assert load_handler(server, "m", model).status_code == 200
        assert "out of memory" in error_of(server.invoke("m", json={"bytes": 2**40}), 507)
        assert server.invoke("m", json={}).status_code == 200


@contextlib.contextmanager
def full_gpu():
    command = ["env", f"CUDA_VISIBLE_DEVICES={nvml.uuids()[0]}", sys.executable, "-c", FILLER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as filler:
        assert filler.stdout.readline() == b"full\n"
        yield


class TestUnusableGpu:
    @pytest.fixture(scope="class")
    @classmethod
    def phantom(cls, start_lasting_server, tmp_path_factory):
        driver = tmp_path_factory.mktemp("driver")
        (driver / "pynvml.py").write_text(PHANTOM_DRIVER)
        env = {"PYTHONPATH": str(driver), "CUDA_VISIBLE_DEVICES": "0,1,2"}
        server = start_lasting_server("--multi-model", "--http-workers", 1, env=env)
        yield server
        server.stop()

    def check(self, server, name, folder, reason):
        assert reason in error_of(server.try_load(name, folder, device="0"), 500)
        server.load(name, folder)
        assert server.workers(name)[0]["gpu"] is None
        wait_for(lambda: f"not on GPU 1: {reason}" in server.log, "the fall-back to be logged")

    def test_tensorflow_fails_if_it_asked_and_else_says_so(self, phantom, models):
        self.check(phantom, "tensorflow", models / "half", "TensorFlow does not see it")

    def test_tensorflow_in_a_child_process_fails_if_it_asked(self, phantom, models, tmp_path):
        model = shutil.copytree(models / "half", tmp_path / "m")
        (model / "code/lib").mkdir(parents=True)
        (model / "code/lib/ml_dtypes.py").touch()  # a clash moves the engine out of the instance
        assert "TF Serving did not take it" in error_of(phantom.try_load("m", model, device="0"), 500)

    def test_onnx_fails_if_it_asked_and_else_says_so(self, phantom, tmp_path):
        doubler(tmp_path / "model.onnx")
        self.check(phantom, "onnx", tmp_path, "this ONNX Runtime has no CUDA provider")

    @pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
    def test_pytorch_without_cuda_says_so(self, phantom, tmp_path):
        assert load_handler(phantom, "torch", handler(tmp_path, TORCH)).status_code == 200
        assert phantom.invoke("torch", json={}).json()["device"] == "cpu"
        assert phantom.workers("torch")[0]["gpu"] is None
        wait_for(lambda: "not on GPU 1: PyTorch" in phantom.log, "the fall-back to be logged")

    @pytest.mark.parametrize(
        ("device", "status", "words"),
        [("0", 500, "GPU 0: CUDA"), ("2", 507, "GPU 2 has"), ("3", 400, "no GPU 3")],
    )
    def test_a_handler_that_asks_is_told_why_not(self, phantom, tmp_path, device, status, words):
        assert words in error_of(load_handler(phantom, "m", handler(tmp_path, PLAIN), device=device), status)


SLICE_DRIVER = (
    PHANTOM_DRIVER
    + """
NVML_ERROR_NOT_SUPPORTED = 3
def refuse(value):
    error = NVMLError()
    error.value = value
    raise error
def nvmlSystemGetDriverVersion(): return "470.57.02"
def nvmlDeviceGetMaxMigDeviceCount(gpu): return 7 if gpu == 0 else 0
def nvmlDeviceGetMigDeviceHandleByIndex(gpu, index): return "slice" if index == 2 else refuse(6)
def nvmlDeviceGetMemoryInfo(gpu):
    return SimpleNamespace(free=2**20, total=2**33) if gpu == "slice" else refuse(4)
"""
)
# A slice or a CUDA build cannot be had here, so this one says which providers it was asked for.
CUDA_BUILD = """
from unittest.mock import MagicMock as SessionOptions
def disable_telemetry_events(): ...
def get_available_providers(): return ["CUDAExecutionProvider", "CPUExecutionProvider"]
def InferenceSession(path, options, providers, **_): raise ValueError(providers)
"""


def test_a_container_with_a_slice_goes_by_the_slices_memory(start_server, tmp_path):
    (tmp_path / "pynvml.py").write_text(SLICE_DRIVER)
    server = start_server("--multi-model", "--http-workers", 1, env={"PYTHONPATH": str(tmp_path)})
    folder = handler(tmp_path / "m", PLAIN)
    assert "GPU 0 has 1 MiB" in error_of(load_handler(server, "m", folder, device="0"), 507)
    message = error_of(load_handler(server, "m", folder, device="1"), 500)  # Its memory is unknown.
    assert "the driver is 470.57.02, and CUDA 12 needs 525" in message


def test_an_inherited_slice_is_used(start_server, evaluating, tmp_path):
    (tmp_path / "onnxruntime.py").write_text(CUDA_BUILD)
    env = {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "MIG-1234"}
    server = start_server("--multi-model", "--http-workers", 1, env=env)
    file = doubler(tmp_path / "m/model.onnx")
    assert "CUDAExecutionProvider" in error_of(server.try_load("m", file), 500)
    assert "CUDAExecutionProvider" not in error_of(server.try_load("m", file, device="cpu"), 500)
    server.load("m", evaluating)
    code = "os.environ['CUDA_VISIBLE_DEVICES'], os.environ['TF_FORCE_GPU_ALLOW_GROWTH']"
    assert server.invoke("m", data=code).text == "('MIG-1234', 'true')"
