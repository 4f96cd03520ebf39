"""One thread that interrupts calls at their deadlines."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

_MAX_WAIT_S = 3600.0


class Watchdog:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._deadlines: dict[Callable[[], None], float] = {}
        self._next_look = math.inf
        threading.Thread(target=self._run, daemon=True).start()

    @contextlib.contextmanager
    def watch(self, deadline: float | None, interrupt: Callable[[], None]) -> Iterator[None]:
        """Call `interrupt`, which must not block, if the block is still running at the deadline."""
        if deadline is not None:
            with self._changed:
                self._deadlines[interrupt] = deadline
                if deadline < self._next_look:  # This is rare, since later calls have later deadlines.
                    self._next_look = deadline
                    self._changed.notify()
        try:
            yield
        finally:
            with self._changed:
                self._deadlines.pop(interrupt, None)

    def _run(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                if now >= self._next_look:
                    for interrupt in [each for each, due in self._deadlines.items() if due <= now]:
                        del self._deadlines[interrupt]
                        interrupt()
                    self._next_look = min(self._deadlines.values(), default=math.inf)
                self._changed.wait(min(self._next_look - now, _MAX_WAIT_S))
