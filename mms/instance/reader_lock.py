"""Which thread reads the next request.

Threads that take turns at quick requests spend more on the interpreter's lock than on the work. So while
requests are quick, one thread keeps the turn, and a watcher passes it on if one turns out to be slow.
"""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from mms.instance.timer_fd import TimerFd
from mms.system.processes import IS_LINUX

T = TypeVar("T")

_QUICK_S = 0.0015  # on average
_WATCH_S = _SLOW_SAMPLE_S = 0.01
_RESET_AFTER_S = 0.002  # Requests that follow each other share one setting of the alarm for this long.
_SHORTEST_SHARE_S, _MAX_SHARE_S = 0.02, 2.0


class ReaderLock:
    def __init__(self, most_threads: int, may_keep: bool, start_thread: Callable[[int], None]) -> None:
        self._most_threads, self._start_thread = most_threads, start_thread
        self._turn = threading.Lock()
        self._threads = 1
        self._idle = {0}  # the threads that wait for the turn
        self._average_s = 0.0
        self._share_until = self._share_s = self._reset_at = 0.0
        self._kept: list[float] = []  # one item while work runs with the turn; whoever pops it has the turn
        self._alarm = TimerFd(_WATCH_S) if may_keep and most_threads > 1 and IS_LINUX else None
        if self._alarm:
            threading.Thread(target=self._watch, args=(self._alarm,), daemon=True).start()

    def take(self, thread: int) -> None:
        self._idle.add(thread)
        self._turn.acquire()
        self._idle.discard(thread)

    def run(self, work: Callable[[int, T], None], slot: int, item: T, more_follows: bool) -> bool:
        """Call with the turn. Returns whether this thread still has it."""
        if self._most_threads == 1:
            work(slot, item)
            return True
        began = time.monotonic()
        if not self._alarm or began < self._share_until:
            self._pass_on()
            work(slot, item)
            return False
        self._kept = kept = [began]
        if began >= self._reset_at:
            self._reset_at = began + _RESET_AFTER_S
            self._alarm.set()
        work(slot, item)
        try:
            kept.pop()
        except IndexError:
            return False
        if not more_follows:
            self._reset_at = 0.0
            self._alarm.clear()
        if len(self._idle) + 1 >= self._threads:  # else the time is partly that of other threads
            self._note(time.monotonic() - began)
        return True

    def _note(self, took_s: float) -> None:
        self._average_s += (min(took_s, _SLOW_SAMPLE_S) - self._average_s) / 16
        if self._average_s < _QUICK_S / 2:
            self._share_until = 0.0  # quick for a good while, so the next share starts short again
        elif self._average_s > _QUICK_S:
            # Briefly at first, because a busy host also makes a few requests slow.
            now = time.monotonic()
            again = now - self._share_until < _MAX_SHARE_S
            self._share_s = min(2 * self._share_s, _MAX_SHARE_S) if again else _SHORTEST_SHARE_S
            self._average_s, self._share_until = 0.55 * _QUICK_S, now + self._share_s

    def _pass_on(self) -> None:
        if not self._idle and self._threads < self._most_threads:
            self._threads += 1
            self._start_thread(self._threads - 1)
        self._turn.release()

    def _watch(self, alarm: TimerFd) -> None:
        while True:
            alarm.wait()
            try:
                self._kept.pop()
            except IndexError:
                continue
            self._note(_SLOW_SAMPLE_S)
            self._pass_on()
