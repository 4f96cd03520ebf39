"""A timer that one thread can wait on, and another can set and clear without waking it. Linux only."""

import ctypes
import os
import time

_TimerSpec = ctypes.c_long * 4  # It holds the interval and the first expiry, in seconds and nanoseconds.


class TimerFd:
    def __init__(self, seconds: float) -> None:
        libc = ctypes.PyDLL(None, use_errno=True)
        self._descriptor = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), "cannot create a timer")
        self._set_time = libc.timerfd_settime
        self._on, self._off = _TimerSpec(0, 0, *divmod(int(seconds * 1e9), 10**9)), _TimerSpec()

    def set(self) -> None:
        self._set_time(self._descriptor, 0, self._on, None)

    def clear(self) -> None:
        self._set_time(self._descriptor, 0, self._off, None)

    def wait(self) -> None:
        os.read(self._descriptor, 8)
