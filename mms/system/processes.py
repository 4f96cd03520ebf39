"""What we ask of the operating system about processes."""

import contextlib
import ctypes
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from mms.core import logs
from mms.system.cgroups import Cgroups

IS_LINUX = sys.platform == "linux"

# An instance writes the stacks of its threads on this signal, and then dies. User code hardly uses it.
STACKS_SIGNAL = signal.SIGRTMAX - 1 if IS_LINUX else signal.SIGUSR2

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int | bytes) -> None:
    argument = ctypes.c_char_p(value) if isinstance(value, bytes) else ctypes.c_ulong(value)
    if IS_LINUX and ctypes.CDLL(None, use_errno=True).prctl(option, argument, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")


def become_subreaper() -> None:
    """Become the parent of every descendant that loses its own."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent(parent: int, how: int = signal.SIGKILL) -> None:
    """Have the kernel signal this process when the thread of `parent` that started it ends."""
    _prctl(_PR_SET_PDEATHSIG, how)
    if os.getppid() != parent:
        os._exit(1)


def exit_now(code: int) -> NoReturn:
    """End the process from any thread, without waiting for the others."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    logs.flush()
    os._exit(code)


def exit_after(close: Callable[[], object], timeout_s: float = 20.0) -> NoReturn:
    """End the process once `close` has returned, or has taken too long."""
    closing = threading.Thread(target=close, daemon=True)
    closing.start()
    closing.join(timeout_s)
    exit_now(0)


def sigterm_event() -> threading.Event:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    return stopping


def set_process_name(name: str) -> None:
    """Set the name in `top` and `ps -o comm`. A forked instance keeps its template's command line."""
    _prctl(_PR_SET_NAME, name.encode()[:15])


def python_command(module: str, *arguments: object) -> list[str]:
    # -P keeps the working folder, which may hold users' files, off the import path.
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name} (signal {-code})"
    except ValueError:
        return f"was killed by signal {-code}"


def available_cpus() -> int:
    """The CPUs that this process may run on, or its container's quota if that is less."""
    cpus = len(os.sched_getaffinity(0)) if IS_LINUX else os.cpu_count() or 1
    return min(cpus, math.ceil(Cgroups().cpu_quota() or cpus))


def threads_under_quota() -> int:
    """A size for a library's thread pool, or 0 for its own choice. Libraries see CPUs, but not a quota."""
    return available_cpus() if Cgroups().cpu_quota() else 0
