"""Disk space set aside, so that unloads and restarts still work on a full disk."""

import errno
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_BYTES = 2 * 2**20


class Ballast:
    def __init__(self, *folders: Path) -> None:
        self._files = {folder / "ballast" for folder in folders}
        self._whole = False
        self.restore()

    def restore(self) -> None:
        """Set the space aside again, if it is to be had."""
        if not self._whole:
            try:
                for file in self._files:
                    file.write_bytes(bytes(_BYTES))
                self._whole = True
            except OSError:
                self.drop()

    def drop(self) -> None:
        self._whole = False
        for file in self._files:
            file.unlink(missing_ok=True)

    def spend_on(self, write: Callable[[], T]) -> T:
        try:
            return write()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        self.drop()
        return write()
