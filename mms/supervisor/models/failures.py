"""Loads that did not fit, so that repeating one does not evict other models again."""

import time
from collections.abc import Hashable

from mms.core.errors import CannotFit

RETRY_AFTER_S = 60.0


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
