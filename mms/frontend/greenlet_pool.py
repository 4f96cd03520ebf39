"""Runs functions on greenlets that are used again, because a new one must map a stack of its own."""

from collections.abc import Callable
from typing import Any

import gevent
from gevent import getcurrent

_MAX_IDLE = 256


class GreenletPool:
    def __init__(self) -> None:
        self._hub = gevent.get_hub()
        self._idle: list[Any] = []
        self._busy: set[Any] = set()

    def spawn(self, function: Callable[[], None]) -> None:
        """Functions start in the order of these calls."""
        if self._idle:
            self._hub.loop.run_callback(self._idle.pop().switch, function)
        else:
            gevent.spawn_raw(self._work, function)

    def kill(self) -> None:
        """Have GreenletExit raised in every function that is running, once the caller waits."""
        for each in self._busy:
            gevent.kill(each)

    def _work(self, function: Callable[[], None]) -> None:
        current = getcurrent()
        while True:
            self._busy.add(current)
            try:
                function()
            finally:
                self._busy.remove(current)
            if len(self._idle) >= _MAX_IDLE:
                return
            self._idle.append(current)
            function = self._hub.switch()
