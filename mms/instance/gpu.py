"""Whether this process can use the GPU that it was given. It never falls back to the CPU in silence."""

import ctypes
import sys
import threading
from pathlib import Path

from mms.catalog import Trait
from mms.core.errors import Error, Exhausted, Resource
from mms.ipc.plan import Device, InstanceSpec

# These are from PyTorch, CUDA's libraries, CuPy, JAX and TensorFlow.
_OUT_OF_MEMORY = (
    "CUDA out of memory",
    "CUDA error: out of memory",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cudaErrorMemoryAllocation",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "Out of memory allocating",
    "RESOURCE_EXHAUSTED: Out of memory",
    "OOM when allocating",
    "Dst tensor is not initialized",
)
_MIN_DRIVER = 525

_fell_back = threading.Event()


def fall_back_to_cpu(device: Device, reason: str) -> None:
    """Raises Error if the model asked for the GPU. Does nothing if it was given none."""
    if not device.is_gpu:
        return
    name = "the MIG slice" if device.has_slice else f"GPU {device.gpu}"
    if device.driver and (major := device.driver.partition(".")[0]).isdigit() and int(major) < _MIN_DRIVER:
        reason = f"the driver is {device.driver}, and CUDA 12 needs {_MIN_DRIVER} or newer ({reason})"
    if device.required:
        raise Error(f"the model asked for a GPU, and cannot use {name}: {reason}")
    if not _fell_back.is_set():
        _fell_back.set()
        print(f"Running on the CPU, and not on {name}: {reason}", file=sys.stderr)


def confirm(spec: InstanceSpec) -> bool:
    """Whether the loaded model has a GPU. Runtimes have checked for themselves; this checks a handler."""
    device = spec.device
    if not device.is_gpu:
        return False
    if Trait.TENSORS not in spec.plan.traits:
        # Starting CUDA costs time and memory, so only a model that asked for it pays.
        reason = _torch_problem() or (_cuda_problem() if device.required else None)
        if reason:
            fall_back_to_cpu(device, reason)
    return not _fell_back.is_set()


def has_context(pid: int) -> bool:
    """Whether a process computes on a GPU. NVML cannot say: in a container it may give the host's PIDs."""
    try:
        return b"/dev/nvidia-uvm" in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return False


def is_out_of_memory(cause: BaseException) -> bool:
    """The text decides, because frameworks raise a plain RuntimeError for some of these."""
    text = str(cause)
    return any(sign in text for sign in _OUT_OF_MEMORY)


def shortage(cause: str, device: Device) -> Exhausted:
    """Frameworks seldom say which memory ran out. A model that has a GPU most likely filled that."""
    on_gpu = device.is_gpu and not _fell_back.is_set()
    return Exhausted(cause, Resource.GPU_MEMORY if on_gpu else Resource.MEMORY)


def _torch_problem() -> str | None:
    torch = sys.modules.get("torch")
    if torch is None or torch.cuda.is_available():
        return None
    lack = "cannot start CUDA with this driver" if torch.version.cuda else "was built without CUDA"
    return f"PyTorch {torch.__version__} {lack}"


def _cuda_problem() -> str | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return f"CUDA's driver library cannot be loaded: {error}"
    if not (code := cuda.cuInit(0)):
        return None
    name = ctypes.c_char_p()
    cuda.cuGetErrorName(code, ctypes.byref(name))
    return f"CUDA cannot start: {name.value.decode() if name.value else code}"
