"""Carries a child's output, native code's included, into the log under the model's name."""

import asyncio
import collections
import os
import re
import time
from collections.abc import Callable
from typing import ClassVar

from mms.core import logs

_MAX_LINE = 16 * 1024
_READ_BYTES = 2048  # Even as lines of one letter, this much is logged within a few hundredths of a second.
_PIPE_BYTES = 64 * 1024
_MAX_LAST_LINES = 1000
_SHARE = 0.25  # Children that print without pause share this much of the supervisor's time.
_BURST_S = 0.02
# TensorFlow prints these as errors, at any log level, on every host without an NVIDIA driver.
_NOISE = re.compile(
    r"before absl::InitializeLog\(\)|cuInit: UNKNOWN ERROR \(303\)"
    r"|^=== Source Location Trace|/cuda_status\.cc:\d+$"
)


class Output:
    """It owns a pipe. Hand `write_end` to the child, then call `release`.

    A child that prints faster than its share of time allows waits on the pipe, so it slows only itself.
    """

    _paused: ClassVar[dict["Output", asyncio.TimerHandle]] = {}

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self._partial = b""
        self._recent: collections.deque[str] = collections.deque(maxlen=20)
        self._read_end, self.write_end = os.pipe()
        os.set_blocking(self._read_end, False)
        self._spent_until = 0.0  # It has had its share of the time up to this moment.
        self._resume()

    def release(self) -> None:
        if self.write_end >= 0:
            os.close(self.write_end)
            self.write_end = -1

    def close(self) -> None:
        """Take what the child left in the pipe."""
        self.release()
        lines = self._read(_PIPE_BYTES) if self._read_end >= 0 else []
        if len(lines) > _MAX_LAST_LINES:
            lines[:-_MAX_LAST_LINES] = [b"[%d lines left out]" % (len(lines) - _MAX_LAST_LINES)]
        for line in lines:
            self._take(line)
        self._finish()

    def tail(self) -> str:
        return "\n".join(line[:500] for line in self._recent)

    def _resume(self) -> None:
        self._paused.pop(self, None)
        asyncio.get_running_loop().add_reader(self._read_end, self._on_readable)

    def _on_readable(self) -> None:
        began = time.thread_time()
        for line in self._read(_READ_BYTES):
            self._take(line)
        now, cost = time.monotonic(), (time.thread_time() - began) * (len(self._paused) + 1) / _SHARE
        self._spent_until = max(self._spent_until, now - _BURST_S / _SHARE) + cost
        if self._spent_until > now and self._read_end >= 0:
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._read_end)
            self._paused[self] = loop.call_later(self._spent_until - now, self._resume)

    def _read(self, size: int) -> list[bytes]:
        """The lines that these bytes complete."""
        try:
            data = os.read(self._read_end, size)
        except BlockingIOError:
            return []
        if not data:
            self._finish()
            return []
        *lines, self._partial = (self._partial + data).split(b"\n")
        if len(self._partial) > _MAX_LINE:
            lines.append(self._partial)
            self._partial = b""
        return lines

    def _take(self, line: bytes) -> None:
        text = line.rstrip().decode(errors="replace")
        if text and not _NOISE.search(text):
            self._recent.append(text.partition(logs.request_mark)[0])
            self._emit(text)

    def _finish(self) -> None:
        if timer := self._paused.pop(self, None):
            timer.cancel()
        if self._read_end >= 0:
            asyncio.get_running_loop().remove_reader(self._read_end)
            os.close(self._read_end)
            self._read_end = -1
            self._take(self._partial)
