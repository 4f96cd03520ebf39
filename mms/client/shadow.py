"""Sends copies of answered requests to a shadow version, off the callers' path."""

import dataclasses
import logging
import queue
import threading
import time
from collections.abc import Callable

from mms.client import versions
from mms.client.directory import Directory
from mms.client.meter import Meter
from mms.core.errors import Error
from mms.core.units import MIB
from mms.ipc.messages import Request, Response
from mms.ipc.samples import Sample, Verdict
from mms.ipc.state import ModelRecord, ModelStatus, companion_key

log = logging.getLogger(__name__)

_SENDERS = 4
_MAX_COPIES = 32
_MAX_BYTES = 32 * MIB


class Shadows:
    """`send` makes one attempt on an instance that is ready, and raises Error or OSError."""

    def __init__(
        self, directory: Directory, meter: Meter, send: Callable[[ModelRecord, Request], Response]
    ) -> None:
        self._directory, self._meter, self._send = directory, meter, send
        self._waiting: queue.Queue[tuple[str, str, Sample, int]] = queue.Queue()
        self._lock = threading.Lock()
        self._count = self._bytes = self._senders = 0

    def offer(
        self, name: str, version: str, request: Request, response: Response, is_overloaded: bool
    ) -> None:
        """It never waits. A copy is dropped if the model is overloaded, or too many are under way."""
        reply = dataclasses.replace(response) if isinstance(response.body, bytes) else None
        size = len(request.body) + (len(reply.read()) if reply else 0)
        with self._lock:
            if (
                has_room := not is_overloaded
                and self._count < _MAX_COPIES
                and self._bytes + size <= _MAX_BYTES
            ):
                self._count, self._bytes = self._count + 1, self._bytes + size
            needs_sender = has_room and self._senders < min(self._count, _SENDERS)
            self._senders += needs_sender
        if not has_room:
            self._meter.note_copy(name, version, "dropped")
            return
        self._waiting.put((name, version, Sample(request, reply), size))
        if needs_sender:
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            self._finish(*self._waiting.get())

    def _finish(self, name: str, version: str, sample: Sample, size: int) -> None:
        try:
            self._meter.note_copy(name, version, *self._try(name, version, sample))
        except Exception:  # The next copy still needs this thread.
            log.exception("a copy for the shadow of %s failed", name)
        finally:
            with self._lock:
                self._count, self._bytes = self._count - 1, self._bytes - size

    def _try(self, name: str, version: str, sample: Sample) -> tuple[str, float, float]:
        """The result, the seconds that it took, and the largest difference."""
        state, began = self._directory.state(), time.monotonic()
        if not (target := versions.find(state.by_name.get(name, []), name, version)):
            return "dropped", 0, 0
        model = state.models.get(companion_key(target.model.key, version), target.model)
        try:
            if not model.ready:
                if model.status == ModelStatus.READY and not model.settings.min_worker:
                    self._directory.ask("wake", key=model.key)
                return "dropped", 0, 0
            request = sample.for_version(target.version, began + model.settings.timeout)
            verdict = Verdict.unpack(self._send(model, request).read())
        except (Error, OSError):
            verdict = Verdict(502)
        disagrees = verdict.disagreement(model.settings.replay_tolerance)
        result = "uncompared" if not verdict.was_compared else "disagreed" if disagrees else "agreed"
        return "failed" if verdict.status >= 400 else result, time.monotonic() - began, verdict.difference
