"""Tells what a folder holds. Each module looks at files, runs none, and raises Error if they are wrong."""

import dataclasses
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from mms.catalog import CONVENTIONS, LAYOUTS, RUNTIMES, RuntimeSpec
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection.libraries import wraps_its_files
from mms.loading.tree import numbered_folders


def detect(candidate: Candidate) -> DetectedModel | None:
    if detected := next(filter(None, _readings(candidate)), None):
        return detected if detected.entry or not detected.servables else _with_notes(detected, candidate)
    # One process cannot hold two versions of code, so of code in numbered folders the highest is served.
    if versions := numbered_folders(candidate.root):
        folder = candidate.root / versions[0]
        inside = dataclasses.replace(candidate, folder=folder, root=folder)
        if detected := next(filter(None, _readings(inside)), None):
            return dataclasses.replace(detected, version=str(int(versions[0])))
    # A library's files come last, because they are most often a handler's data.
    late = (each for each in dict.fromkeys(_runtime_modules().values()) if hasattr(each, "detect_last"))
    detected = next(filter(None, (each.detect_last(candidate) for each in late)), None)
    for layout in () if detected else LAYOUTS:
        import_module(layout).refuse(candidate)
    return detected


def _with_notes(detected: DetectedModel, candidate: Candidate) -> DetectedModel:
    notes = (each.passed_over(candidate) for each in _convention_modules() if hasattr(each, "passed_over"))
    return dataclasses.replace(detected, notes=(*detected.notes, *filter(None, notes)))


def _convention_modules() -> list[ModuleType]:
    return [import_module(row.detection) for row in CONVENTIONS.values() if row.detection]


def _runtime_modules() -> dict[RuntimeSpec, ModuleType]:
    return {row: import_module(row.detection) for row in RUNTIMES.values() if row.detection}


def _readings(candidate: Candidate) -> Iterator[DetectedModel | None]:
    """What a file or a setting names outright comes first, then model files, and then any other code."""
    conventions = _convention_modules()
    yield from (each.detect(candidate) for each in (*conventions, *map(import_module, LAYOUTS)))
    runtimes = {} if wraps_its_files(candidate.root) else _runtime_modules()
    yield from (each.detect(candidate, row) for row, each in runtimes.items() if hasattr(each, "detect"))
    yield from (each.detect_last(candidate) for each in conventions if hasattr(each, "detect_last"))
