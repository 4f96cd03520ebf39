"""Metrics in memory-mapped files. Each process has its own, so a count needs no lock and outlives a crash."""

import bisect
import contextlib
import functools
import itertools
import json
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mms.ipc.counters import map_file

_SUB_SECOND = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5)
SECONDS = (*_SUB_SECOND, 1, 2.5, 5, 10, 30, 60)
SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
ANY_VALUE = tuple(10.0**power for power in range(-3, 8))

_ENTRY = struct.Struct("<II")  # It has the lengths of a key and of its values. Zeros end a file.


class Series(NamedTuple):
    kind: str  # This is counter, gauge or histogram.
    name: str
    labels: tuple[tuple[str, str], ...] = ()
    bounds: tuple[float, ...] = ()  # A histogram has a count for each, one for the rest, and the sum.


@dataclass(slots=True)
class Histogram:
    bounds: Sequence[float]
    cells: Any

    def observe(self, value: float) -> None:
        cells = self.cells
        cells[bisect.bisect_left(self.bounds, value)] += 1
        cells[-1] += value


class MetricFiles:
    """Takes over the files of dead processes and adds to them, so that restarts leave no more behind."""

    def __init__(self, folder: Path, file_bytes: int = 4096) -> None:
        self._files = (folder / f"metrics-{number}" for number in itertools.count())
        self._file_bytes = file_bytes
        self._inherited: dict[bytes, memoryview] = {}
        self._lock = threading.Lock()
        self._free = self._next_file(0)

    def cells(self, series: Series) -> Any:
        """The values of a series that this object has not been asked for yet, to be written in place."""
        key = json.dumps(series).encode()
        key += b" " * (-len(key) % 8)
        width = 8 * (len(series.bounds) + 2 if series.bounds else 1)
        start = _ENTRY.size + len(key)
        with self._lock:
            while key not in self._inherited and len(self._free) < start + width:
                self._free = self._next_file(start + width)
            if key in self._inherited:
                return self._inherited.pop(key).cast("d")
            entry, self._free = self._free[: start + width], self._free[start + width :]
        entry[_ENTRY.size : start] = key
        _ENTRY.pack_into(entry, 0, len(key), width)  # This comes last, so that no reader sees half an entry.
        return entry[start:].cast("d")

    def _next_file(self, at_least: int) -> memoryview:
        """The unused part of the next file that no living process has."""
        size = max(self._file_bytes, at_least)
        while True:
            try:
                whole = map_file(next(self._files), size, exclusive=True)
            except BlockingIOError:
                continue
            except OSError:  # A full disk must cost the count, and not the request.
                return memoryview(bytearray(size))
            entries = list(_entries(whole))
            self._inherited.update(entries)
            return whole[sum(_ENTRY.size + len(key) + len(values) for key, values in entries) :]

    def histogram(self, name: str, bounds: tuple[float, ...], **labels: str) -> Histogram:
        return Histogram(bounds, self.cells(Series("histogram", name, tuple(labels.items()), bounds)))


def read(folder: Path) -> Iterator[tuple[Series, list[float]]]:
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(folder):
            if name.startswith("metrics-"):
                for key, values in _entries(memoryview((folder / name).read_bytes())):
                    yield _series(key), list(values.cast("d"))


def _entries(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    at = 0
    while at + _ENTRY.size <= len(data):
        key_size, width = _ENTRY.unpack_from(data, at)
        if not key_size:
            return
        start = at + _ENTRY.size + key_size
        yield bytes(data[at + _ENTRY.size : start]), data[start : start + width]
        at = start + width


@functools.lru_cache(4096)
def _series(key: bytes) -> Series:
    kind, name, labels, bounds = json.loads(key)
    return Series(kind, name, tuple(map(tuple, labels)), tuple(bounds))
