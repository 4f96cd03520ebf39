"""Keeps a model as it was loaded, whatever becomes of the files that it was loaded from.

Runtimes read private copies. User code keeps its real folder, which it may write to, so only its Python
sources are copied. Any other file is watched, because a later instance would read it anew.
"""

import asyncio
import contextlib
import dataclasses
import functools
import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import psutil

from mms.catalog import Trait
from mms.core.units import MIB
from mms.ipc.paths import Paths
from mms.ipc.plan import Plan
from mms.loading import external_data
from mms.loading.threads import in_thread
from mms.loading.tree import GRAPH_FILES, PACKAGE_FOLDERS, list_folder, walk
from mms.loading.weights import WEIGHT_SUFFIXES
from mms.sources.local import stamp_of

_SAVED_MODEL_PARTS = (*GRAPH_FILES, "fingerprint.pb", "variables", "assets", "assets.extra")
_DISK_SHARE = 0.1  # One model's copies take at most this much of what is free.
_MAX_BYTES_IN_MEMORY = 16 * MIB
_MAX_SOURCES = 500


class LoadedFiles:
    def __init__(self, paths: Paths, work: Path) -> None:
        self._paths, self._copies = paths, work / "copies"
        self.fingerprint = ""  # It covers the files that the server has not fetched or unpacked itself.
        self._sources: list[Path] = []
        self._weights: set[Path] | None = None  # Only code can choose among such files.
        self._stamps: dict[Path, str | None] = {}
        self._checking = asyncio.Lock()  # No instance may start while another's check is still copying.

    async def keep(self, plan: Plan) -> Plan:
        """The plan, changed to read the copies. Raises OSError."""
        return await in_thread(lambda _: self._keep(plan))

    async def find_change(self) -> Path | None:
        """A watched file that has changed. The sources are then copied anew, so that they match it."""
        async with self._checking:
            return await in_thread(lambda _: self._find_change()) if self._stamps else None

    async def copy_sources_anew(self) -> None:
        async with self._checking:
            await in_thread(lambda _: self._copy(self._sources))

    def with_original_paths(self, text: str) -> str:
        return text.replace(str(self._copies), "")

    def _keep(self, plan: Plan) -> Plan:
        versions = {path for paths in plan.servables.values() for path in paths.values()}
        if Trait.FOLLOWS_FILES in plan.traits:
            versions.clear()
        starts = {path: external_data.graph_path(Path(path)) for path in versions if self._is_public(path)}
        model_files = {file for each in starts.values() for file in _files_of(each)}
        folders = dict.fromkeys(filter(self._is_public, (*plan.import_path, plan.folder)))
        others = [each for each in _files_in(folders) if each not in model_files] if plan.import_path else []
        stamps = {each: _stamp(each) for each in sorted({*others, *model_files}) if each.suffix != ".log"}
        self.fingerprint = hashlib.sha256(ascii(list(stamps.values())).encode()).hexdigest()[:32]
        if plan.settings.copy_files:
            self._sources = [each for each in others if each.suffix == ".py"][:_MAX_SOURCES]
            if not self._copy(self._sources):
                self._sources = []
        plan = dataclasses.replace(plan, source_copies=str(self._copies) if self._sources else None)
        if plan.settings.copy_files and self._copy(model_files):
            moved = {path: str(self._copy_of(start)) for path, start in starts.items()}
            servables = {
                name: {version: moved.get(path, path) for version, path in paths.items()}
                for name, paths in plan.servables.items()
            }
            plan = dataclasses.replace(plan, servables=servables)
        else:
            others += model_files
            if plan.settings.copy_files:
                note = "the model's files are read in place, because there is too little disk for a copy"
                plan = dataclasses.replace(plan, notes=(*plan.notes, note))
        watched = set(others).difference(self._sources)
        self._weights = _weights_beside(watched) if plan.import_path else None
        self._stamps = {each: stamp for each, stamp in stamps.items() if each in watched}
        return plan

    def _find_change(self) -> Path | None:
        before, self._stamps = self._stamps, {each: _stamp(each) for each in self._stamps}
        if self._weights is not None:
            earlier, self._weights = self._weights, _weights_beside(before)
            self._stamps |= {each: _stamp(each) for each in self._weights - earlier}
        if changed := next((each for each, stamp in self._stamps.items() if before.get(each) != stamp), None):
            self._copy(self._sources)
        return changed

    def _is_public(self, path: str) -> bool:
        """Whether anybody but the server writes there."""
        real = Path(path).resolve()
        return not any(real.is_relative_to(each.resolve()) for each in (self._paths.work, self._paths.cache))

    def _copy_of(self, path: Path) -> Path:
        return self._copies / os.path.abspath(path).lstrip("/")

    def _copy(self, files: Iterable[Path]) -> bool:
        """Return whether all were copied. If not, none is left."""
        copies, partial = {each: self._copy_of(each) for each in files}, self._copies.with_suffix(".partial")
        with contextlib.suppress(OSError):
            if sum(each.stat().st_size for each in copies) <= _room(self._paths.work):
                for file, copy in copies.items():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    # An instance may be reading the earlier copy, and must not find half of this one.
                    shutil.copyfile(file, partial).replace(copy)
                return True
        for copy in (*copies.values(), partial):
            with contextlib.suppress(OSError):
                copy.unlink()
        return False


def _files_of(version: Path) -> Iterator[Path]:
    if version.is_file():
        yield from (version, *filter(os.path.isfile, external_data.named_by(version)))
        return
    # A SavedModel may share its folder with anything.
    is_saved_model = list_folder(version).has_graph
    for part in [version / name for name in _SAVED_MODEL_PARTS] if is_saved_model else [version]:
        below = (Path(folder, name) for folder, _, names in os.walk(part, followlinks=True) for name in names)
        yield from filter(os.path.isfile, (part, *below))


def _files_in(folders: Collection[str]) -> list[Path]:
    """Those nearest to the top of each folder come first."""
    listings = (each for folder in folders for each in walk(Path(folder), PACKAGE_FOLDERS)[0].items())
    files = (folder / name for folder, listing in listings for name in listing.files)
    hidden = filter(os.path.isfile, (Path(folder, ".env") for folder in folders))
    return list(dict.fromkeys((*files, *hidden)))


def _weights_beside(files: Iterable[Path]) -> set[Path]:
    """All of the same folders and kinds, because a handler may take the newest checkpoint."""
    kinds = {(each.parent, each.suffix) for each in files if each.name.endswith(WEIGHT_SUFFIXES)}
    return {
        folder / name
        for folder, suffix in kinds
        for name in list_folder(folder).files
        if name.endswith(suffix)
    }


def _stamp(file: Path) -> str | None:
    try:
        return stamp_of(file.stat())
    except OSError:
        return None


def _room(folder: Path) -> float:
    room = shutil.disk_usage(folder).free * _DISK_SHARE
    return min(room, _MAX_BYTES_IN_MEMORY) if _is_in_memory(folder) else room


@functools.cache
def _is_in_memory(folder: Path) -> bool:
    mounts = [
        each for each in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(each.mountpoint)
    ]
    return bool(mounts) and max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype == "tmpfs"
