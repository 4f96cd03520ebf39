"""What a process and its descendants use."""

import contextlib
import os
from pathlib import Path

import psutil


def family(pid: int) -> list[int]:
    """The process and its descendants. psutil's own way reads every process on the host."""
    found = [pid]
    for member in found:
        found += children(member)
    return found


def children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):  # The thread may have ended.
                found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return found


def memory_bytes(pid: int, measure: str) -> int:
    """`pss` splits the pages that processes share; `uss` leaves them out."""
    total = 0
    for member in family(pid):
        with contextlib.suppress(psutil.Error):
            info = psutil.Process(member).memory_full_info()
            total += getattr(info, measure, info.uss)
    return total


def anonymous_bytes(pid: int) -> tuple[int, int] | None:
    """The memory that no file backs: all of it, and the process's share. None if the kernel does not say."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
        sizes = {line.partition(":")[0]: int(line.split()[1]) * 1024 for line in lines}
        return sizes["Anonymous"], sizes["Pss_Anon"]
    except (OSError, KeyError):
        return None
