"""Finds the processes that an instance started, even those that have left its process group.

Each carries a tag in RLIMIT_LOCKS. Linux does not enforce that limit, but hands it down through `fork`,
`exec` and `setsid`, whatever the environment. The janitor imports this file by itself.
"""

import contextlib
import os
import resource
import signal
import sys
from collections.abc import Collection, Iterable

_RLIMIT_LOCKS = 10
_PID_BITS = 22


def new_base() -> int:
    """A server's tags are this plus an instance's process id, so that no two servers share one."""
    return (1 << 40 | int.from_bytes(os.urandom(5))) << _PID_BITS


def tag(pid: int, value: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, _RLIMIT_LOCKS, (value, resource.RLIM_INFINITY))


def kill_tagged(pids: Iterable[int], values: Collection[int]) -> bool:
    """Return whether any of these processes had one of the tags."""
    found = False
    if sys.platform == "linux":
        for pid in pids:
            with contextlib.suppress(OSError):
                if resource.prlimit(pid, _RLIMIT_LOCKS)[0] in values:
                    os.kill(pid, signal.SIGKILL)
                    found = True
    return found
