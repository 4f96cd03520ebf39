"""Counters that processes share through memory-mapped files. A cell has one writer, so needs no lock."""

import errno
import fcntl
import mmap
import os
import time
from pathlib import Path

from mms.core.errors import Error

_HEARTBEAT, _LAST_SERVED, _FIRST_SLOT = range(3)  # These are the cells of RunningRequests.


def map_file(path: Path, size: int, exclusive: bool = False) -> memoryview:
    """With `exclusive`, raises BlockingIOError while another has the file mapped in that way."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if exclusive:  # The mapping keeps a copy of the descriptor, and so the lock.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if (present := os.fstat(descriptor).st_size) < size:
            # Zeros are written, since touching a hole in a mapped file on a full disk kills the process.
            os.pwrite(descriptor, bytes(size - present), present)
            if os.fstat(descriptor).st_size < size:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return memoryview(mmap.mmap(descriptor, max(size, present)))
    finally:
        os.close(descriptor)


class InFlightCounters:
    """Requests in flight: a row per instance, and a column per process that sends them."""

    ROWS = 4096
    COLUMNS = 256  # Every instance of a workflow takes one.

    def __init__(self, path: Path) -> None:
        cells = map_file(path, (self.ROWS * self.COLUMNS + 1) * 4).cast("i")
        self._cells, self._columns_used = cells[:-1], cells[-1:]
        # A column belongs to whoever locks its byte, so the kernel frees it when that process dies.
        self._locks = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        self._column = -1

    def claim_column(self) -> None:
        for column in range(self.COLUMNS):
            if self._take(column):
                self._column = column
                fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, self.COLUMNS)
                self._columns_used[0] = max(self._columns_used[0], column + 1)
                fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, self.COLUMNS)
                return
        raise Error(f"more than {self.COLUMNS} processes send requests to instances")

    def forget_dead_senders(self, row: int) -> None:
        """Only a process that owns no column may call this."""
        for column in range(self._columns_used[0]):
            if self._cells[row * self.COLUMNS + column] and self._take(column):
                fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, column)

    def add(self, row: int, count: int) -> None:
        self._cells[row * self.COLUMNS + self._column] += count

    def in_flight(self, row: int) -> int:
        start = row * self.COLUMNS
        return sum(self._cells[start : start + self._columns_used[0]])

    def _take(self, column: int) -> bool:
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, column)
        except OSError:
            return False
        self._cells[column :: self.COLUMNS] = memoryview(bytes(self.ROWS * 4)).cast("i")
        return True


def heartbeat_s(timeout_s: float) -> float:
    """How often an instance shows that it is not frozen. Hundreds of idle ones must cost nothing."""
    return min(max(timeout_s / 10, 1.0), 10.0)


class RunningRequests:
    """What one instance is running. It stays readable when the instance hangs, and after it dies."""

    def __init__(self, path: Path, slots: int) -> None:
        # A slot is a request's number and its start time. A double holds the number exactly.
        self._cells = map_file(path, (_FIRST_SLOT + 2 * slots) * 8).cast("d")

    def beat(self) -> None:
        self._cells[_HEARTBEAT] = time.monotonic()

    def begin(self, slot: int, request_number: int, now: float) -> None:
        index = _FIRST_SLOT + 2 * slot
        self._cells[index + 1] = now
        self._cells[index] = request_number

    def end(self, slot: int) -> None:
        self._cells[_FIRST_SLOT + 2 * slot] = 0
        self._cells[_LAST_SERVED] = time.monotonic()

    @property
    def last_beat(self) -> float:
        return self._cells[_HEARTBEAT]

    @property
    def last_served(self) -> float:
        """It is zero before the first reply."""
        return self._cells[_LAST_SERVED]

    def running(self) -> dict[int, float]:
        """The start time of each running request, by its number."""
        cells = self._cells[_FIRST_SLOT:].tolist()
        return {
            int(request_number): since
            for request_number, since in zip(cells[::2], cells[1::2], strict=True)
            if request_number
        }
