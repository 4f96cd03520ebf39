"""Tells shortages from other failures, and remembers the loads that did not fit."""

import errno
import time
from collections.abc import Hashable

from mms.core.errors import CannotFit, Error, Exhausted, Resource

RETRY_AFTER_S = 60.0
_SHORTAGES = {
    errno.ENOMEM: Resource.MEMORY,
    **dict.fromkeys((errno.EAGAIN, errno.EMFILE, errno.ENFILE), Resource.PROCESSES),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), Resource.DISK),
}


def as_load_error(error: Error | OSError) -> Error:
    if isinstance(error, Error):
        return error
    resource = _SHORTAGES.get(error.errno or 0)
    return Exhausted(str(error), resource) if resource else Error(str(error))


def as_cannot_fit(shortage: Exhausted) -> CannotFit:
    return CannotFit("", shortage.resource, shortage.needed).reworded(shortage.message)


class RecentFailures:
    def __init__(self) -> None:
        self._failures: dict[Hashable, tuple[float, CannotFit]] = {}

    def remember(self, key: Hashable, error: CannotFit) -> None:
        self._failures[key] = time.monotonic(), error

    def check(self, key: Hashable) -> None:
        """Raises the failure again if it came within the last minute."""
        oldest = time.monotonic() - RETRY_AFTER_S
        self._failures = {other: each for other, each in self._failures.items() if each[0] > oldest}
        if key in self._failures:
            raise self._failures[key][1].with_traceback(None)
