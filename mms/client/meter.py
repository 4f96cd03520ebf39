"""Counts the requests that a process sends to models."""

import functools
from collections.abc import Callable
from typing import Any

from mms.core.names import UNKNOWN
from mms.ipc import metric_files
from mms.ipc.metric_files import SECONDS
from mms.ipc.paths import Paths

_FILE_BYTES = 256 * 1024  # This holds some 600 series.


class Meter:
    def __init__(self, paths: Paths, label_of: Callable[[str], str | None]) -> None:
        self._files = metric_files.MetricFiles(paths.run, _FILE_BYTES)
        self._label_of = label_of
        self._series: dict[tuple[str, int, str | None], metric_files.Histogram] = {}
        self._copies = functools.cache(self._copy_series)
        self._largest = functools.cache(self._difference_series)

    def note(self, name: str, status: int, seconds: float, version: str | None = None) -> None:
        if not (series := self._series.get((name, status, version))):
            # Callers must not be able to add labels.
            label = self._label_of(name)
            key = label or UNKNOWN, status, version if label == name else None
            if not (series := self._series.get(key)):
                labels = {"model": key[0], "status": str(status)} | ({"version": key[2]} if key[2] else {})
                series = self._series[key] = self._files.histogram("mms_request_seconds", SECONDS, **labels)
        series.observe(seconds)

    def note_copy(
        self, name: str, version: str, result: str, seconds: float = 0, difference: float = 0
    ) -> None:
        self._copies(name, version, result).observe(seconds)
        largest = self._largest(name, version)
        largest[0] = max(largest[0], difference)

    def _copy_series(self, name: str, version: str, result: str) -> metric_files.Histogram:
        return self._files.histogram(
            "mms_shadow_seconds", SECONDS, model=name, version=version, result=result
        )

    def _difference_series(self, name: str, version: str) -> Any:
        labels = ("model", name), ("version", version)
        return self._files.cells(metric_files.Series("gauge", "mms_shadow_largest_difference", labels))
