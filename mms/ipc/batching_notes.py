"""Why a process does not merge requests, in a file that the management routes and `mms check` read."""

import contextlib
import os
import threading
from collections.abc import Iterable
from pathlib import Path

import orjson

from mms.ipc.paths import Paths


class BatchingNotes:
    """It is thread-safe."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._notes: dict[str, str] = {}
        self._lock = threading.Lock()

    def report(self, subject: str, reason: str | None) -> None:
        """A reason of None takes the subject's note back."""
        with self._lock:
            if reason:
                self._notes[subject] = f"Batching is off for {subject}: {reason}."
            else:
                self._notes.pop(subject, None)
            print(self._notes.get(subject, f"Batching is on for {subject}."))
            with contextlib.suppress(OSError):  # A full disk must not fail a request.
                staged = self._path.with_suffix(".new")
                staged.write_bytes(orjson.dumps(list(self._notes.values())))
                os.replace(staged, self._path)


def of(paths: Paths, instance_ids: Iterable[int]) -> list[str]:
    notes: set[str] = set()
    for each in instance_ids:
        with contextlib.suppress(OSError):
            notes.update(orjson.loads(paths.batching_notes(each).read_bytes()))
    return sorted(notes)
