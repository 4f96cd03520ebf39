"""Decides which thread reads the next request.

Threads that alternate at quick requests spend more on the interpreter's lock than on the work. So while
requests are quick, one thread keeps the reader lock, and a watcher releases it if one turns out to be slow.
"""

import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from mms.instance.timer_fd import TimerFd
from mms.system.processes import IS_LINUX

T = TypeVar("T")

_QUICK_S = 0.0015  # Requests are quick while their moving average is below this.
_WATCH_S = _SLOW_SAMPLE_S = 0.01
_RESET_AFTER_S = 0.002  # Requests that follow each other share one setting of the timer for this long.
_MIN_SHARE_S, _MAX_SHARE_S = 0.02, 2.0


class ReaderLock:
    def __init__(self, max_threads: int, may_keep: bool, start_thread: Callable[[int], None]) -> None:
        self._max_threads, self._start_thread = max_threads, start_thread
        self._lock = threading.Lock()
        self._threads = 1
        self._idle = {0}  # These threads wait for the lock.
        self._average_s = 0.0
        self._share_until = self._share_s = self._reset_at = 0.0
        # This one-item list is an atomic flag. The worker and the watcher race to pop it, for the lock.
        self._kept: list[float] = []
        self._has_warned = False
        self._timer = TimerFd(_WATCH_S) if may_keep and max_threads > 1 and IS_LINUX else None
        if self._timer:
            threading.Thread(target=self._watch, args=(self._timer,), daemon=True).start()

    def acquire(self, thread: int) -> None:
        self._idle.add(thread)
        self._lock.acquire()
        self._idle.discard(thread)

    def run(self, work: Callable[[int, T], None], slot: int, item: T, more_follows: bool) -> bool:
        """Call with the lock. Returns whether this thread still has it."""
        if self._max_threads == 1:
            work(slot, item)
            return True
        began = time.monotonic()
        if not self._timer or began < self._share_until:
            self._release()
            work(slot, item)
            return False
        self._kept = kept = [began]
        if began >= self._reset_at:
            self._reset_at = began + _RESET_AFTER_S
            self._timer.set()
        work(slot, item)
        try:
            kept.pop()
        except IndexError:
            return False
        if not more_follows:
            self._reset_at = 0.0
            self._timer.clear()
        if len(self._idle) + 1 >= self._threads:  # Only then is the time all this request's.
            self._note(time.monotonic() - began)
        return True

    def _note(self, took_s: float) -> None:
        self._average_s += (min(took_s, _SLOW_SAMPLE_S) - self._average_s) / 16
        if self._average_s < _QUICK_S / 2:
            self._share_until = 0.0  # Requests have long been quick, so the next share starts short.
        elif self._average_s > _QUICK_S:
            # The first share is short, because a busy host also makes a few requests slow.
            now = time.monotonic()
            again = now - self._share_until < _MAX_SHARE_S
            self._share_s = min(2 * self._share_s, _MAX_SHARE_S) if again else _MIN_SHARE_S
            self._average_s, self._share_until = 0.55 * _QUICK_S, now + self._share_s

    def _release(self) -> None:
        if not self._idle and self._threads < self._max_threads:
            try:
                self._start_thread(self._threads)
                self._threads += 1
            except RuntimeError as error:  # The threads that exist go on serving.
                if not self._has_warned:
                    print(
                        f"Serving on {self._threads} of {self._max_threads} threads: {error}", file=sys.stderr
                    )
                self._has_warned = True
        self._lock.release()

    def _watch(self, timer: TimerFd) -> None:
        while True:
            timer.wait()
            try:
                self._kept.pop()
            except IndexError:
                continue
            self._note(_SLOW_SAMPLE_S)
            self._release()
