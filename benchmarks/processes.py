"""A child process with its descendants, and what they use."""

import contextlib
import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.workspace import ROOT, Failure, environment

MIB = 2**20
_START_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 10


def free_port() -> int:
    """Below the kernel's own choices, which multi-model-server refuses."""
    for port in random.sample(range(20000, 32768), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise Failure("found no free port")


class Tree:
    def __init__(
        self, command: Sequence[object], folder: Path, log: Path, variables: Mapping[str, str]
    ) -> None:
        self._log = log
        with log.open("ab") as output:
            self._root = psutil.Popen(
                [str(word) for word in command],
                cwd=folder,
                env={**environment(), **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # some peers signal their whole group
            )

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not ready():
            if self._root.poll() is not None:
                raise Failure(f"the server exited; see {self._log.relative_to(ROOT)}")
            if time.monotonic() > deadline:
                raise Failure(f"not ready after {_START_TIMEOUT_S} s; see {self._log.relative_to(ROOT)}")
            time.sleep(0.05)

    def stop(self) -> None:
        members = self._members()
        with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            self._root.terminate()
            self._root.wait(_STOP_TIMEOUT_S)
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(members, timeout=2)

    def keep_on(self, cpus: set[int]) -> None:
        for thread in (each for member in self._members() for each in member.threads()):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cpus)

    def pss_mib(self) -> float:
        return self._total(lambda each: each.memory_full_info().pss) / MIB

    def cpu_s(self) -> float:
        """By each process's CPU clock: the ticks in /proc are too coarse for many nearly idle processes."""
        return self._total(lambda each: time.clock_gettime(_cpu_clock(each.pid)))

    def peak_growth_mib(self, work: Callable[[], object]) -> float:
        """How far `work` raises each process's resident memory at its peak, summed."""
        for member in self._members():
            Path(f"/proc/{member.pid}/clear_refs").write_text("5")  # resets the peak
        before = self._total(_peak_bytes)
        work()
        return (self._total(_peak_bytes) - before) / MIB

    def _members(self) -> list[psutil.Process]:
        try:
            return [self._root, *self._root.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []

    def _total(self, read: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for member in self._members():
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
                total += read(member)
        return total


def _cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3), which Python lacks, returns on Linux."""
    return ~pid << 3 | 2


def _peak_bytes(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))
