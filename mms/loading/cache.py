"""The folders of installed requirements, which models and servers share.

Whoever uses a folder holds a shared lock on it, which ends with the process. Taking such a lock and
choosing what to remove both happen under a lock on the whole cache.
"""

import contextlib
import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

_STAGING = "staging-"
_OURS = re.compile(f"({_STAGING})?[0-9a-f]{{32}}")


class RequirementsCache:
    """One model's use of the cache. What it finds or adds stays until `release`. The methods block."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self._max_bytes = folder.absolute(), max_bytes
        self._held: dict[Path, int] = {}

    def hold(self, entry: Path) -> bool:
        """Return whether the cache has this folder."""
        with self._exclusively():
            if found := entry.is_dir():
                self._hold(entry)
        return found

    def new_stage(self) -> Path:
        """An empty folder to install in, which the caller must `discard`."""
        with self._exclusively():
            (stage := self._stage_name()).mkdir()
            self._hold(stage)
        return stage

    def discard(self, stage: Path) -> None:
        shutil.rmtree(stage, ignore_errors=True)
        os.close(self._held.pop(stage))

    def add(self, packages: Path, entry: Path) -> None:
        """Move a folder in, and then remove the least recently used others until the cache fits its bound."""
        with self._exclusively():
            if not entry.is_dir():  # Another server may have been quicker.
                packages.rename(entry)
            self._hold(entry)
        self._trim()

    def release(self) -> None:
        while self._held:
            descriptor = self._held.popitem()[1]
            _mark_used(descriptor)
            os.close(descriptor)

    def _hold(self, entry: Path) -> None:
        if entry not in self._held:
            self._held[entry] = descriptor = os.open(entry, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            _mark_used(descriptor)

    def _trim(self) -> None:
        sizes = {each: _size(each) for each in self._entries() if not each.name.startswith(_STAGING)}
        removed = []
        with self._exclusively():
            entries = sorted(self._entries(), key=_last_used)
            excess = sum(sizes.get(each, 0) for each in entries) - self._max_bytes
            for entry in entries:
                # A stage that nobody holds was left by a server that was killed.
                if entry.name.startswith(_STAGING) or excess > 0:
                    with contextlib.suppress(OSError), _locked(entry, fcntl.LOCK_EX | fcntl.LOCK_NB):
                        # It leaves its name in one step, so that nobody finds half of it.
                        removed.append(entry.rename(self._stage_name()))
                        excess -= sizes.get(entry, 0)
        for each in removed:
            shutil.rmtree(each, ignore_errors=True)

    def _entries(self) -> list[Path]:
        return [each for each in self.folder.iterdir() if _OURS.fullmatch(each.name)]

    def _stage_name(self) -> Path:
        return self.folder / f"{_STAGING}{uuid.uuid4().hex}"

    def _exclusively(self) -> contextlib.AbstractContextManager[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        return _locked(self.folder, fcntl.LOCK_EX)


@contextlib.contextmanager
def _locked(folder: Path, operation: int) -> Iterator[None]:
    """filelock has no shared locks, and would need a file beside each folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


def _mark_used(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # The cache may be read-only.
        os.utime(descriptor)


def _size(entry: Path) -> int:
    total = 0
    for folder, _, names in os.walk(entry):
        for name in (".", *names):
            with contextlib.suppress(OSError):  # Another server may be removing it.
                total += os.lstat(os.path.join(folder, name)).st_size
    return total


def _last_used(entry: Path) -> int:
    try:
        return entry.stat().st_mtime_ns
    except OSError:  # Stages are removed without the lock.
        return 0
