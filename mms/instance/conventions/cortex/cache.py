"""Which versions of a predictor's models are on the disk, and which of those in memory."""

import contextlib
import itertools
import shutil
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from mms import sources
from mms.core.errors import NotFound
from mms.sources import Snapshot

T = TypeVar("T")
Key = tuple[str, int]  # This is a name and a version.


@dataclass
class _Entry(Generic[T]):
    snapshot: Snapshot
    path: Path
    download: Path | None  # A local model has none, and is read where it is.
    loaded: tuple[T] | None = None  # It is in a tuple, because a model can be None.

    def remove(self) -> None:
        if self.download:
            shutil.rmtree(self.download, ignore_errors=True)


class Cache(Generic[T]):
    """Both tiers count versions, and evict the least recently used before they admit. Thread-safe."""

    def __init__(
        self, folder: Path, memory_size: int | None, disk_size: int | None, load: Callable[[str, Path], T]
    ) -> None:
        self._folder, self._load = folder, load
        self._memory_size, self._disk_size = memory_size or sys.maxsize, disk_size or sys.maxsize
        self._entries: OrderedDict[Key, _Entry[T]] = OrderedDict()  # The least recently used is first.
        self._admitting: dict[Key, int] = {}  # The values are the threads that load them.
        self._changing: dict[Key, threading.RLock] = {}  # A slow load must hold up no other version.
        self._state = threading.Condition()
        self._serials = itertools.count()

    def snapshots(self) -> dict[Key, Snapshot]:
        with self._state:
            return {key: each.snapshot for key, each in self._entries.items()}

    def get(self, key: Key, url: str) -> T:
        return (self._use(key) or self._admit(key, url))[0]

    def keep_on_disk(self, key: Key, snapshot: Snapshot) -> None:
        """For a cache without limits, before its first use."""
        self._entries[key] = self._fetch(snapshot)

    def replace(self, key: Key, snapshot: Snapshot) -> None:
        """Load beside whatever serves, and evict only then. A failure changes nothing."""
        with self._lock_for(key):
            old = self._entries.get(key)
            new = self._fetch(snapshot, old)
            try:
                new.loaded = (self._load(key[0], new.path),)
            except BaseException:
                new.remove()
                raise
            with self._state:
                self._entries[key] = new
                self._entries.move_to_end(key)
        if old:
            old.remove()

    def drop(self, key: Key) -> None:
        with self._lock_for(key), self._state:
            entry = self._entries.pop(key, None)
        if entry:
            entry.remove()

    def trim(self) -> None:
        """Evict until there is room for what is held and for what is being admitted."""
        with self._state:
            idle = [key for key in self._entries if key not in self._admitting]
            loaded = [self._entries[key] for key in idle if self._entries[key].loaded]
            for entry in loaded[: max(0, len(loaded) + len(self._admitting) - self._memory_size)]:
                entry.loaded = None
            surplus = idle[: max(0, len(idle) + len(self._admitting) - self._disk_size)]
            evicted = [self._entries.pop(key) for key in surplus]
        for entry in evicted:
            entry.remove()

    def _use(self, key: Key) -> tuple[T] | None:
        with self._state:
            if not (entry := self._entries.get(key)):
                return None
            self._entries.move_to_end(key)
            return entry.loaded

    def _admit(self, key: Key, url: str) -> tuple[T]:
        with self._lock_for(key):
            if loaded := self._use(key):
                return loaded
            with self._turn(key):
                if entry := self._entries.get(key):
                    self.trim()
                else:
                    # A fresh look comes first, so that nothing is evicted for a source that is down.
                    if not (snapshot := sources.snapshot(url)):
                        raise NotFound(f"Version {key[1]} of model {key[0]} is no longer at {url}")
                    self.trim()
                    entry = self._fetch(snapshot)
                    with self._state:
                        self._entries[key] = entry
                entry.loaded = loaded = (self._load(key[0], entry.path),)
                self._use(key)
                return loaded

    @contextlib.contextmanager
    def _turn(self, key: Key) -> Iterator[None]:
        """No more loads at once than fit. One that `load_model` itself asks for cannot wait."""
        me, admitting = threading.get_ident(), self._admitting
        with self._state:
            self._state.wait_for(lambda: len(admitting) < self._memory_size or me in admitting.values())
            admitting[key] = me
        try:
            yield
        finally:
            with self._state:
                del admitting[key]
                self._state.notify_all()

    def _lock_for(self, key: Key) -> threading.RLock:
        with self._state:
            return self._changing.setdefault(key, threading.RLock())

    def _fetch(self, snapshot: Snapshot, old: _Entry[T] | None = None) -> _Entry[T]:
        if not sources.is_remote(snapshot.url):
            return _Entry(snapshot, Path(snapshot.url), None)
        folder = self._folder / str(next(self._serials))
        path = sources.download(
            snapshot,
            folder,
            cancelled=threading.Event(),
            report=print,
            max_bytes=sys.maxsize,
            previous=(old.snapshot, old.path) if old else None,
        )
        return _Entry(snapshot, path, folder)
