"""Waits out what may clear, such as a full disk or an outage, but not for ever."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from mms.core.errors import Error
from mms.jobs.spec import Interrupted

T = TypeVar("T")

log = logging.getLogger(__name__)

_MAY_CLEAR = (503, 507)
_FIRST_PAUSE_S = 0.1
_MAX_PAUSE_S = 1.0


class WaitedTooLong(Error):
    """What might have cleared did not, within `--job-max-wait`."""


def may_clear(error: Error) -> bool:
    return error.status in _MAY_CLEAR


class Waiter:
    """One job's waits. It is thread-safe, and each wait raises Interrupted once `stopping` is set."""

    def __init__(self, job_id: str, max_wait_s: float, stopping: threading.Event) -> None:
        self.stopping = stopping
        self._job_id, self._max_wait_s = job_id, max_wait_s
        self._causes: dict[object, str] = {}

    @property
    def cause(self) -> str | None:
        """What the job has been waiting for the longest, if anything."""
        return next(iter(self._causes.copy().values()), None)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Call it again for as long as it fails with an Error that may clear."""
        began, pause_s, key = time.monotonic(), _FIRST_PAUSE_S, object()
        try:
            while True:
                try:
                    return function(*arguments)
                except Error as error:
                    if not may_clear(error):
                        raise
                    self.check(began, error.message)
                    if key not in self._causes:
                        log.warning("job %s waits: %s", self._job_id, error)
                    self._causes[key] = error.message
                self.pause(pause_s)
                pause_s = min(2 * pause_s, _MAX_PAUSE_S)
        finally:
            self._causes.pop(key, None)

    def check(self, began: float, cause: str) -> None:
        """Raises WaitedTooLong if a wait that `began` then has lasted long enough."""
        if time.monotonic() - began > self._max_wait_s:
            raise WaitedTooLong(f"Gave up after waiting {self._max_wait_s:g} s (--job-max-wait): {cause}")

    def pause(self, seconds: float) -> None:
        if self.stopping.wait(seconds):
            raise Interrupted
