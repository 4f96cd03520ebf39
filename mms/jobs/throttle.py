"""Lets live requests go first."""

import contextlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from mms.client.client import Client
from mms.ipc.counters import InFlightCounters
from mms.ipc.paths import Paths

_POLL_S = 0.005
_QUIET_S = 0.1  # a caller is still there between two of its requests
_MAX_PAUSE_S = 10.0


class JobThrottle:
    """While a model has other requests, this process's jobs get about a tenth of its time."""

    def __init__(self, client: Client, paths: Paths) -> None:
        self._client, self._traffic = client, InFlightCounters(paths.traffic)
        self._own: Counter[str] = Counter()
        self._last_seen: defaultdict[str, float] = defaultdict(float)
        self._pause_s: defaultdict[str, float] = defaultdict(float)
        self._single_file: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._counting = threading.Lock()

    def is_wanted(self, name: str) -> bool:
        """Whether somebody else has called the model just now."""
        loads, now = self._client.state().by_name.get(name, ()), time.monotonic()
        in_flight = sum(self._traffic.in_flight(each.row) for load in loads for each in load.ready)
        if in_flight > self._own[name]:
            self._last_seen[name] = now
        return now - self._last_seen[name] < _QUIET_S

    @contextlib.contextmanager
    def turn(self, name: str, is_shared: bool, stopping: threading.Event) -> Iterator[None]:
        """Around one call. `is_shared`: it goes to the instances that live requests use."""
        with contextlib.ExitStack() as stack:
            if self.is_wanted(name):
                stack.enter_context(self._single_file[name])
                until = time.monotonic() + self._pause_s[name]
                while self.is_wanted(name) and time.monotonic() < until and not stopping.wait(_POLL_S):
                    pass
                if not self.is_wanted(name):
                    stack.close()
            self._count(name, is_shared)
            began = time.monotonic()
            try:
                yield
            finally:
                self._pause_s[name] = min(9 * (time.monotonic() - began), _MAX_PAUSE_S)
                self._count(name, -is_shared)

    def _count(self, name: str, change: int) -> None:
        with self._counting:
            self._own[name] += change
