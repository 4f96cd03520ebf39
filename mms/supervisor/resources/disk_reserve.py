"""Disk space that is set aside, so that unloads and restarts still work on a full disk."""

import contextlib
import errno
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mms.core.errors import Exhausted, Resource
from mms.core.units import MIB

T = TypeVar("T")

FILE_NAME = "ballast"  # A state folder from an earlier release may hold this file.
_BYTES = 2 * MIB
_STEP = 16 * 1024
_FULL = (errno.ENOSPC, errno.EDQUOT)


class DiskReserve:
    """Whatever filled the disk may take each byte that is freed, so only what a write needs is given up."""

    def __init__(self, *folders: Path) -> None:
        self._sizes = {folder / FILE_NAME: 0 for folder in folders}

    def fill(self) -> None:
        """Take back as much of the reserve as the disk has room for."""
        for file, size in self._sizes.items():
            if size < _BYTES:
                self._resize(file, _BYTES)

    def require_room(self) -> None:
        """Raises Exhausted unless the reserve is whole, with some room beside it."""
        for file in self._sizes:
            if not self._resize(file, _BYTES + _STEP):
                raise Exhausted(f"the disk of {file.parent} is full", Resource.DISK)
            self._resize(file, _BYTES)

    def retry_if_full(self, write: Callable[[], T]) -> T:
        """While the disk is full, give up more of the reserve and call `write` again."""
        step = _STEP
        try:
            while True:
                try:
                    return write()
                except OSError as error:
                    if error.errno not in _FULL or not any(self._sizes.values()):
                        raise
                for file, size in self._sizes.items():
                    self._resize(file, max(size - step, 0))
                step *= 2
        finally:
            self.fill()

    def _resize(self, file: Path, size: int) -> bool:
        """Return whether it has that size now. Zeros are written, because a hole takes no space."""
        self._sizes[file] = 0
        with contextlib.suppress(OSError), file.open("ab", buffering=0) as reserve:
            if (present := reserve.tell()) > size:
                reserve.truncate(size)
            with contextlib.suppress(OSError):
                reserve.write(bytes(max(size - present, 0)))
            self._sizes[file] = os.fstat(reserve.fileno()).st_size
        return self._sizes[file] == size
