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
    """None if the driver does not say, as for a GPU that shares the host's memory."""
    return getattr(_memory(gpu), "free", None)


def total_bytes(gpu: int) -> int | None:
    return getattr(_memory(gpu), "total", None)


def _memory(gpu: int) -> object:
    try:
        return pynvml.nvmlDeviceGetMemoryInfo(_handles()[gpu])
    except pynvml.NVMLError:
        return None


def memory_of(pids: Collection[int]) -> int | None:
    """The bytes that these processes hold on all GPUs, or None if the driver lists none of them."""
    held: list[int] = []
    for handle in _handles().values():
        with contextlib.suppress(pynvml.NVMLError):
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            held += (each.usedGpuMemory for each in processes if each.pid in pids and each.usedGpuMemory)
    return sum(held) if held else None
