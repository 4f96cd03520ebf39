"""What NVIDIA's driver says about the GPUs. It creates no CUDA context. No driver means no GPUs."""

import contextlib
import functools
from collections.abc import Collection
from typing import Any

import pynvml


@functools.cache
def _handles() -> dict[int, Any]:
    handles = {}
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for gpu in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # A container may be denied some of them.
                handles[gpu] = pynvml.nvmlDeviceGetHandleByIndex(gpu)
    return handles


def uuids() -> dict[int, str]:
    """Each GPU's UUID, by the number that nvidia-smi gives it."""
    found = {}
    for gpu, handle in _handles().items():
        with contextlib.suppress(pynvml.NVMLError):
            found[gpu] = pynvml.nvmlDeviceGetUUID(handle)
    return found


def free_bytes(gpu: int) -> int | None:
    """None if the driver does not say."""
    return getattr(_memory(gpu), "free", None)


def shares_host_memory(gpu: int) -> bool:
    try:
        pynvml.nvmlDeviceGetMemoryInfo(_handles()[gpu])
    except pynvml.NVMLError as error:
        return bool(error.value == pynvml.NVML_ERROR_NOT_SUPPORTED)
    return False


def total_bytes(gpu: int) -> int | None:
    return getattr(_memory(gpu), "total", None)


def _memory(gpu: int) -> object:
    """A container with a MIG slice may not ask about the whole GPU, and CUDA gives it its first slice."""
    handle = _handles()[gpu]
    with contextlib.suppress(pynvml.NVMLError):
        return pynvml.nvmlDeviceGetMemoryInfo(handle)
    with contextlib.suppress(pynvml.NVMLError):
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with contextlib.suppress(pynvml.NVMLError):
                return pynvml.nvmlDeviceGetMemoryInfo(
                    pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
                )
    return None


@functools.cache
def driver_version() -> str | None:
    with contextlib.suppress(pynvml.NVMLError):
        if _handles():
            return str(pynvml.nvmlSystemGetDriverVersion())
    return None


def memory_of(pids: Collection[int]) -> int | None:
    """The bytes that these processes hold on all GPUs, or None if the driver lists none of them."""
    held: list[int] = []
    for handle in _handles().values():
        with contextlib.suppress(pynvml.NVMLError):
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            held += (each.usedGpuMemory for each in processes if each.pid in pids and each.usedGpuMemory)
    return sum(held) if held else None
