"""Tells what a folder holds. Each module looks at files, runs none, and raises Error if they are wrong."""

import dataclasses
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from mms.catalog import CONVENTIONS, LAYOUTS, RUNTIMES, RuntimeSpec
from mms.core.errors import NotFound
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection.libraries import wraps_its_files
from mms.loading.tree import numbered_folders
from mms.settings.model import read_own


def detect(candidate: Candidate) -> DetectedModel | None:
    if detected := next(filter(None, _readings(candidate)), None):
        return detected if detected.entry or not detected.servables else _with_notes(detected, candidate)
    if detected := _numbered_code(candidate):
        return detected
    # A library's files come last, because they are most often a handler's data.
    late = (each for each in dict.fromkeys(_runtime_modules().values()) if hasattr(each, "detect_last"))
    detected = next(filter(None, (each.detect_last(candidate) for each in late)), None)
    for layout in () if detected else LAYOUTS:
        import_module(layout).refuse(candidate)
    return detected


def _numbered_code(candidate: Candidate) -> DetectedModel | None:
    """One process cannot hold two versions of code, so it takes the folder that gets the requests."""
    folders = {str(int(each)): candidate.root / each for each in reversed(numbered_folders(candidate.root))}
    if not folders:
        return None
    version = candidate.only_version or candidate.settings.answering([*folders], candidate.stopped)[0]
    if version not in folders:
        raise NotFound(f"Model {candidate.name} has no version {version}.")
    inside = dataclasses.replace(candidate, folder=folders[version], root=folders[version], only_version=None)
    detected = next(filter(None, _readings(inside)), None)
    if not detected and candidate.only_version:  # Its neighbours have code, and it may have none.
        detected = detect(inside)
    return detected and dataclasses.replace(
        detected,
        version=version,
        folder_versions=tuple(folders),
        settings=detected.settings | read_own(candidate.root),
    )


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
