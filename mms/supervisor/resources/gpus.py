"""The server's GPUs, and the memory that is reserved for loads under way."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

import psutil

from mms.core.errors import Exhausted
from mms.ipc.plan import Device
from mms.supervisor.policy import placement
from mms.supervisor.resources.shortages import as_cannot_fit
from mms.system import nvml

_ON_DEMAND = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}  # Otherwise the first model takes all the memory.


class Gpus:
    """`device` is a model's setting: auto, cpu, * or a list such as 0,2."""

    def __init__(self) -> None:
        self._uuids = nvml.uuids()
        self._gpus = placement.visible(self._uuids, os.environ.get("CUDA_VISIBLE_DEVICES"))
        self._has_slice = os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-")
        self._reserved: Counter[int] = Counter()

    def count_for(self, device: str) -> int:
        """The fewest instances that cover the GPUs asked for."""
        return len(placement.asked_for(device, self._gpus)) or 1

    def allowed(self, device: str) -> list[int]:
        return placement.asked_for(device, self._gpus) or self._gpus

    @contextlib.contextmanager
    def place(self, device: str, siblings: Sequence[int | None], needs: int) -> Iterator[Device]:
        """Hold this while the instance loads. `needs` is the size of its weights.

        Raises Exhausted if the GPUs are full, and BadRequest if one that was asked for does not exist.
        """
        needs += placement.CONTEXT_BYTES
        free = {gpu: _free_bytes(gpu) - self._reserved[gpu] for gpu in self._gpus}
        try:
            gpu = placement.choose(device, free, siblings, needs)
        except Exhausted as shortage:
            if all((nvml.total_bytes(each) or needs) < needs for each in self.allowed(device)):
                raise as_cannot_fit(shortage) from None
            raise
        if gpu is None and device == "cpu":
            yield Device(environment={"CUDA_VISIBLE_DEVICES": "-1"})
            return
        if gpu is None:  # NVML does not list a MIG slice, so it stays as the server inherited it.
            yield Device(has_slice=True, environment=_ON_DEMAND) if self._has_slice else Device()
            return
        # CUDA and NVML may number the GPUs differently.
        environment = {"CUDA_VISIBLE_DEVICES": self._uuids[gpu], **_ON_DEMAND}
        self._reserved[gpu] += needs
        try:
            yield Device(gpu, device != "auto", environment, driver=nvml.driver_version())
        finally:
            self._reserved[gpu] -= needs


def _free_bytes(gpu: int) -> int:
    if (free := nvml.free_bytes(gpu)) is not None:
        return free
    # If the driver will not say, the load itself must find out.
    return psutil.virtual_memory().available if nvml.shares_host_memory(gpu) else sys.maxsize
