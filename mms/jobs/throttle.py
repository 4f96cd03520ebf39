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
_QUIET_S = 0.1  # A caller is still there between two of its requests.
_MAX_PAUSE_S = 10.0


class JobThrottle:
    """While a model has other requests, this process's jobs get about a tenth of its time."""

    def __init__(self, client: Client, paths: Paths) -> None:
        self._client, self._counters = client, InFlightCounters(paths.traffic)
        self._own: Counter[str] = Counter()
        self._last_seen: defaultdict[str, float] = defaultdict(float)
        self._pause_s: defaultdict[str, float] = defaultdict(float)
        self._one_at_a_time: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._counting = threading.Lock()

    def has_live_requests(self, name: str) -> bool:
        """Whether somebody else has called the model just now."""
        models, now = self._client.state().by_name.get(name, ()), time.monotonic()
        in_flight = sum(self._counters.in_flight(each.row) for model in models for each in model.ready)
        if in_flight > self._own[name]:
            self._last_seen[name] = now
        return now - self._last_seen[name] < _QUIET_S

    @contextlib.contextmanager
    def slot(self, name: str, is_shared: bool, stopping: threading.Event) -> Iterator[None]:
        """Hold this around one call. `is_shared` says that it goes to the instances of live requests."""
        with contextlib.ExitStack() as stack:
            if self.has_live_requests(name):
                stack.enter_context(self._one_at_a_time[name])
                until = time.monotonic() + self._pause_s[name]
                while self.has_live_requests(name) and time.monotonic() < until and not stopping.is_set():
                    stopping.wait(_POLL_S)
                if not self.has_live_requests(name):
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
