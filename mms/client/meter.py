"""Counts the requests that a process sends to models."""

from collections.abc import Callable

from mms.core.names import UNKNOWN
from mms.ipc import metric_files
from mms.ipc.paths import Paths

_FILE_BYTES = 256 * 1024  # This holds some 600 series.


class Meter:
    def __init__(self, paths: Paths, is_known: Callable[[str], bool]) -> None:
        self._files = metric_files.MetricFiles(paths.run, _FILE_BYTES)
        self._is_known = is_known
        self._series: dict[tuple[str, int], metric_files.Histogram] = {}

    def note(self, name: str, status: int, seconds: float) -> None:
        if not (series := self._series.get((name, status))):
            # Callers must not be able to add labels.
            key = (name if self._is_known(name) else UNKNOWN, status)
            if not (series := self._series.get(key)):
                series = self._files.histogram(
                    "mms_request_seconds", metric_files.SECONDS, model=key[0], status=str(status)
                )
                self._series[key] = series
        series.observe(seconds)
