"""What a process and its descendants use."""

import contextlib
from pathlib import Path

import psutil


def family(pid: int) -> list[int]:
    """The process and its descendants. psutil's own way reads every process on the host."""
    found = [pid]
    for member in found:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{member}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def memory_bytes(pid: int, measure: str) -> int:
    """`pss` splits the pages that processes share; `uss` leaves them out."""
    total = 0
    for member in family(pid):
        with contextlib.suppress(psutil.Error):
            info = psutil.Process(member).memory_full_info()
            total += getattr(info, measure, info.uss)
    return total
