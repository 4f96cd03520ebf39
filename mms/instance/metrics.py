"""What this instance measures, its handler's own metrics included. The supervisor adds the model's name."""

import functools
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from mms.ipc import metric_files
from mms.ipc.messages import NOT_TRAFFIC

Kind = Literal["counter", "gauge", "histogram"]

_MAX_SERIES = 500
_RESERVED_LABELS = ("model", "worker", "le", "quantile")


class _Store:
    def __init__(self, folder: Path) -> None:
        self.files = metric_files.MetricFiles(folder)
        self.own: dict[metric_files.Series, Any] = {}


_current: _Store | None = None


def open_in(folder: Path) -> None:
    """Call once in each process, before user code."""
    global _current
    _current = _Store(folder)
    histogram.cache_clear()
    timers.cache_clear()


@functools.cache
def histogram(name: str, bounds: tuple[float, ...]) -> metric_files.Histogram:
    assert _current
    return _current.files.histogram(name, bounds)


@functools.cache
def timers(version: str | None) -> tuple[metric_files.Histogram, ...]:
    """The times in the queue and of computing, for one version's requests."""
    assert _current
    seconds, labels = metric_files.SECONDS, {"version": version} if version else {}
    if version == NOT_TRAFFIC:
        return (metric_files.Histogram((), [0, 0]),) * 2
    return tuple(
        _current.files.histogram(f"mms_{each}_seconds", seconds, **labels) for each in ("queue", "compute")
    )


def note_batch(size: int) -> None:
    histogram("mms_batch_size", metric_files.SIZES).observe(size)


def emit(kind: Kind, name: str, value: float, labels: Mapping[str, object], unit: str | None = None) -> None:
    """A handler's own metric. It is logged too, which is where multi-model-server's users look."""
    words = [f"{name}={value}", *([unit] if unit else []), *(f"{key}={each}" for key, each in labels.items())]
    print(f"metric ({kind})", *words)
    if not _current or not math.isfinite(value):
        return
    pairs = {_label(key): str(each)[:200] for key, each in labels.items()}
    full_name = f"mms_handler_{_word(name)}"
    if kind == "counter":
        full_name = full_name.removesuffix("_total") + "_total"
    series = metric_files.Series(
        kind, full_name, tuple(sorted(pairs.items())), metric_files.ANY_VALUE if kind == "histogram" else ()
    )
    if (cells := _current.own.get(series)) is None:
        if len(_current.own) >= _MAX_SERIES:
            return
        cells = _current.own[series] = _current.files.cells(series)
    if kind == "histogram":
        metric_files.Histogram(series.bounds, cells).observe(value)
    else:
        cells[0] = value + (cells[0] if kind == "counter" else 0)


def _word(text: object) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", str(text)[:200]).strip("_") or "unnamed"


def _label(key: object) -> str:
    word = _word(key)
    return f"own_{word}" if word in _RESERVED_LABELS or word[0].isdigit() else word
