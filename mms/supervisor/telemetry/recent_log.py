"""The latest lines of the supervisor's log, which has every model's output."""

import collections
import heapq
import logging
from typing import Any

from mms.core import logs
from mms.ipc.frames import Header

_LINES_PER_MODEL = 500  # Each model has its own lines, so that a noisy one cannot push out the others'.
_MAX_MODELS = 500


class RecentLog(logging.Handler):
    def __init__(self, token: str | None) -> None:
        super().__init__()
        self._token = token
        self._last = 0
        self._lines: dict[str | None, collections.deque[dict[str, Any]]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self._last += 1
        model = getattr(record, "model", None)
        lines = self._lines[model] = self._lines.pop(model, collections.deque(maxlen=_LINES_PER_MODEL))
        message = logs.conceal(record.getMessage()[:4000], self._token).encode(errors="replace").decode()
        lines.append(
            {
                "seq": self._last,
                "time": record.created,
                "level": record.levelname,
                "model": model,
                "message": message,
            }
        )
        if len(self._lines) > _MAX_MODELS:
            del self._lines[next(iter(self._lines))]

    async def read(self, model: str | None, after: int, limit: int) -> Header:
        assert self.lock
        with self.lock:
            chosen = [self._lines.get(model, ())] if model else self._lines.values()
            newer = (line for lines in chosen for line in lines if line["seq"] > after)
            return {
                "lines": heapq.nlargest(limit, newer, key=lambda line: line["seq"])[::-1],
                "next": self._last,
            }
