"""Disk space that is set aside, so that unloads and restarts still work on a full disk."""

import errno
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mms.core.units import MIB

T = TypeVar("T")

FILE_NAME = "ballast"  # A state folder from an earlier release may hold this file.
_BYTES = 2 * MIB


class DiskReserve:
    def __init__(self, *folders: Path) -> None:
        self._files = {folder / FILE_NAME for folder in folders}
        self._is_filled = False

    def fill(self) -> None:
        """Set the space aside, if the disk has it."""
        if not self._is_filled:
            try:
                for file in self._files:
                    file.write_bytes(bytes(_BYTES))
                self._is_filled = True
            except OSError:
                self._release()

    def retry_if_full(self, write: Callable[[], T]) -> T:
        """If the disk is full, give up the reserve and call `write` again."""
        try:
            return write()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        self._release()
        return write()

    def _release(self) -> None:
        self._is_filled = False
        for file in self._files:
            file.unlink(missing_ok=True)
