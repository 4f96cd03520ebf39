"""Keeps private copies of the store's entries, so that no upload changes a running model's files."""

import asyncio
import shutil
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mms import sources
from mms.catalog import MODEL_SUFFIXES
from mms.core import logs
from mms.core.errors import CannotFit, Exhausted, Resource, TooLarge
from mms.core.units import MIB
from mms.loading import archives, layout
from mms.loading.threads import in_thread
from mms.supervisor.host import Host
from mms.supervisor.models.evictor import Evictor
from mms.supervisor.models.model import Model
from mms.supervisor.tasks import background


@dataclass(eq=False)
class Copy:
    name: str
    snapshot: sources.Snapshot
    home: Path
    size: int = 0  # This many bytes are reserved for it.
    has_served: bool = False
    is_mirror: bool = False  # Its folder has the entry's files as they are, and not unpacked.
    is_held: bool = True  # It is being fetched, loaded or deleted.
    is_queued: bool = False  # It waits for disk space to be freed.
    models: list[Model] = field(default_factory=list)
    touched: float = field(default_factory=time.monotonic)

    @property
    def folder(self) -> Path:
        return self.home / "model"

    @property
    def is_in_use(self) -> bool:
        return self.is_held or any(not each.is_gone for each in self.models)

    @property
    def last_used(self) -> float:
        return max([self.touched, *(each.last_served() for each in self.models)])


class Disk:
    def __init__(self, host: Host, evictor: Evictor) -> None:
        self._host, self._evictor = host, evictor
        self._copies: list[Copy] = []
        self._queue = asyncio.Lock()
        limit = host.settings.max_disk_mb
        self._limit = int(limit * MIB) if limit else shutil.disk_usage(host.paths.work).free * 4 // 5

    def of(self, name: str) -> list[Copy]:
        """The copies of an entry, newest first."""
        return [each for each in reversed(self._copies) if each.name == name]

    def serving(self, model: Model) -> Copy | None:
        return next((each for each in self.of(model.registration.name) if model in each.models), None)

    def names(self) -> set[str]:
        return {each.name for each in self._copies}

    async def fetch(self, name: str, snapshot: sources.Snapshot, keep: Model | None) -> Copy:
        """The caller holds the copy, and ends that by clearing `is_held`. `keep` is not evicted for it."""
        others = self.of(name)
        for copy in others:
            if copy.snapshot.fingerprint == snapshot.fingerprint:
                copy.is_held, copy.touched = True, time.monotonic()
                return copy
        copy = Copy(name, snapshot, self._host.paths.work / f"copy-{next(self._host.ids)}")
        self._copies.append(copy)
        try:
            await self._reserve(copy, snapshot.size, keep)
            previous = next((each for each in others if each.is_in_use and each.is_mirror), None)
            path = await in_thread(lambda cancelled: self._download(copy, previous, cancelled))
            if snapshot.is_file:
                await self._unpack(copy, path, keep)
            elif archive := await in_thread(lambda _: layout.lone_archive(path)):
                await self._unpack(copy, path.rename(copy.home / "packed") / archive.name, keep)
            else:
                copy.is_mirror = True
        except BaseException:
            await self._remove([copy])
            raise
        return copy

    async def prune(self, name: str, keep: Copy | None = None) -> None:
        await self._remove([each for each in self.of(name) if each is not keep and not each.is_in_use])

    def _download(self, copy: Copy, previous: Copy | None, cancelled: threading.Event) -> Path:
        copy.home.mkdir()
        return sources.download(
            copy.snapshot,
            copy.home / "packed" if copy.snapshot.is_file else copy.folder,
            cancelled=cancelled,
            report=logs.for_model(copy.name).info,
            max_bytes=self._limit,
            previous=(previous.snapshot, previous.folder) if previous else None,
        )

    async def _unpack(self, copy: Copy, file: Path, keep: Model | None) -> None:
        if file.suffix in MODEL_SUFFIXES:  # Detection says so if it is no model after all.
            file.parent.rename(copy.folder)
            return
        settings = self._host.settings
        max_bytes, entries = int(settings.max_archive_mb * MIB), settings.max_archive_entries
        size = await in_thread(lambda _: archives.unpacked_size(file, max_bytes))
        if size > max_bytes:
            raise TooLarge(
                f"the archive unpacks to more than {max_bytes / MIB:g} MiB, the limit set by --max-archive-mb"
            )
        await self._reserve(copy, size, keep)
        await in_thread(
            lambda cancelled: archives.unpack(
                file, copy.folder, max_bytes=max_bytes, max_entries=entries, cancelled=cancelled
            )
        )
        await in_thread(lambda _: shutil.rmtree(file.parent))
        copy.size = size

    async def _reserve(self, copy: Copy, size: int, keep: Model | None) -> None:
        """Evict first, so that the limit is never passed."""
        what = f"model {copy.name} needs {(copy.size + size) / MIB:.1f} MiB of disk"
        limit = f"the limit of {self._limit / MIB:.1f} MiB (--max-disk-mb)"
        if copy.size + size > self._limit:
            raise CannotFit(f"{what}, which is more than {limit}", Resource.DISK)
        copy.is_queued = True
        async with self._queue:
            while (missing := sum(each.size for each in self._copies) + size - self._limit) > 0:
                if unused := [each for each in self._copies if not each.is_in_use]:
                    # Its own older copy goes last, because that serves if this one does not.
                    await self._remove(
                        [min(unused, key=lambda each: (each.name == copy.name, each.last_used))]
                    )
                else:
                    shortage = Exhausted(f"{what}, and models in use fill {limit}", Resource.DISK, missing)
                    if not await self._evictor.make_room(shortage, self._held_by, keep, self._is_changing):
                        raise shortage
            copy.size, copy.is_queued = copy.size + size, False

    def _held_by(self, model: Model, _: Resource) -> int:
        return sum(each.size for each in self._copies if model in each.models)

    def _is_changing(self) -> bool:
        return any(each.is_held and not each.is_queued for each in self._copies)

    async def _remove(self, copies: Sequence[Copy]) -> None:
        for copy in copies:
            copy.name, copy.is_held = "", True  # Nobody finds it, but its bytes count until they are gone.
        await asyncio.shield(background(self._delete(copies)))  # The load that asked may be cancelled.

    async def _delete(self, copies: Sequence[Copy]) -> None:
        for copy in copies:
            await asyncio.to_thread(shutil.rmtree, copy.home, ignore_errors=True)
            self._copies.remove(copy)
