"""Writes the log to a pipe, socket or terminal, whose reader may stop reading at any time."""

import _thread
import contextlib
import logging
import os
import time
from queue import SimpleQueue

from mms.core.units import MIB

_MAX_BACKLOG_BYTES = 4 * MIB
_FLUSH_S = 1.0
_start_thread = _thread.start_new_thread  # This is taken before gevent replaces it with a greenlet.


class LogWriter(logging.Handler):
    """It never waits for the reader. Lines queue up to a limit, and further ones are dropped and counted."""

    _queued: int
    _written: int
    _dropped: int

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def emit(self, record: logging.LogRecord) -> None:
        if self._queued - self._written > _MAX_BACKLOG_BYTES:
            self._dropped += 1
            return
        if self._dropped:
            text = f"{self._dropped} lines of the log were dropped, because standard error was not read"
            self._dropped = 0
            self._put(logging.LogRecord("mms", logging.WARNING, "", 0, text, None, None))
        self._put(record)

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_S
        while self._written < self._queued and time.monotonic() < deadline:
            time.sleep(0.002)

    def _reset(self) -> None:
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        self._queued = self._written = self._dropped = 0  # Each count has one writer.

    def _put(self, record: logging.LogRecord) -> None:
        try:
            line = f"{self.format(record)}\n".encode(errors="backslashreplace")
            if not self._queued:
                _start_thread(self._write_all, ())
        except Exception:
            self.handleError(record)
        else:
            self._queued += len(line)
            self._lines.put(line)

    def _write_all(self) -> None:
        while True:
            rest = line = self._lines.get()
            with contextlib.suppress(OSError):  # The reader has gone.
                while rest:
                    try:
                        rest = rest[os.write(self._descriptor, rest) :]
                    except BlockingIOError:
                        time.sleep(0.01)
            self._written += len(line)
