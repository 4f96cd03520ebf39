"""Ends a process that user code has forked, when it comes back into the server's code.

Such a copy shares the instance's connections and counters, so it must never act as the instance. The process
id is compared, because a fork in native code runs none of Python's hooks.
"""

import os

from mms.system import processes

_instance_pid = os.getpid()


def mark_instance() -> None:
    """Call in each instance, before user code."""
    global _instance_pid
    _instance_pid = os.getpid()


def exit_if_forked(code: int = 0) -> None:
    if os.getpid() != _instance_pid:
        processes.exit_now(code)
