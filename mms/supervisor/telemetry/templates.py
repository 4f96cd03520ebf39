"""The templates that run, and the memory that each saves."""

import asyncio
import math
import statistics

from mms.ipc.frames import Header
from mms.supervisor.processes.launcher import Launcher
from mms.system import usage

_MAX_READ = 24  # Reading a process takes milliseconds, so a sample stands for a larger number of forks.


async def report(launcher: Launcher) -> Header:
    running = [(each.name, pids) for each in launcher.templates if (pids := each.pids)]
    return {"templates": [await asyncio.to_thread(_measure, name, *pids) for name, pids in running]}


def _measure(name: str, pid: int, *forks: int) -> dict[str, object]:
    """The saving is what the forks would hold with no page shared, less what they and the template hold.

    Pages of files are left out, because any processes share those.
    """
    sample = forks[:: math.ceil(len(forks) / _MAX_READ) or 1]
    own, read = usage.anonymous_bytes(pid), list(filter(None, map(usage.anonymous_bytes, sample)))
    shared = statistics.fmean([whole - share for whole, share in read] or [0]) * len(forks)
    return {
        "name": name,
        "instances": len(forks),
        "memory": own[0] if own else None,
        "saved": round(shared - own[1]) if own else None,
    }
