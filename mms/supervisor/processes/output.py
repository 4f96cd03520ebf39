"""Carries a child's output, native code's included, into the log under the model's name."""

import asyncio
import collections
import os
import re
from collections.abc import Callable

from mms.core.logs import REQUEST_MARK

_MAX_LINE = 16 * 1024
# TensorFlow prints these as errors, at any log level, on every host without an NVIDIA driver.
_NOISE = re.compile(
    r"before absl::InitializeLog\(\)|cuInit: UNKNOWN ERROR \(303\)"
    r"|^=== Source Location Trace|/cuda_status\.cc:\d+$"
)


class Output:
    """It owns a pipe. Hand `write_end` to the child, then call `release`."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self._partial = b""
        self._recent: collections.deque[str] = collections.deque(maxlen=20)
        self._read_end, self.write_end = os.pipe()
        os.set_blocking(self._read_end, False)
        asyncio.get_running_loop().add_reader(self._read_end, self._read)

    def release(self) -> None:
        if self.write_end >= 0:
            os.close(self.write_end)
            self.write_end = -1

    def close(self) -> None:
        """Take what the child left in the pipe."""
        self.release()
        for _ in range(32):  # An escaped process may keep writing for ever.
            if self._read_end < 0 or not self._read():
                break
        self._finish()

    def tail(self) -> str:
        return "\n".join(line[:500] for line in self._recent)

    def _read(self) -> bool:
        try:
            data = os.read(self._read_end, 65536)
        except BlockingIOError:
            return False
        if not data:
            self._finish()
            return False
        *lines, self._partial = (self._partial + data).split(b"\n")
        if len(self._partial) > _MAX_LINE:
            lines.append(self._partial)
            self._partial = b""
        for line in lines:
            self._take(line)
        return True

    def _take(self, line: bytes) -> None:
        text = line.decode(errors="replace").rstrip()
        if text and not _NOISE.search(text):
            self._recent.append(text.partition(REQUEST_MARK)[0])
            self._emit(text)

    def _finish(self) -> None:
        if self._read_end >= 0:
            asyncio.get_running_loop().remove_reader(self._read_end)
            os.close(self._read_end)
            self._read_end = -1
            self._take(self._partial)
