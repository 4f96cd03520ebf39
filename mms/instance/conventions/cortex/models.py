"""Where a predictor's models are, and following them as they change."""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from mms import sources
from mms.core.errors import BadRequest, Conflict, Error, NotFound, Unavailable
from mms.instance.conventions.cortex.cache import Cache, Key
from mms.loading.detection.cortex_options import Models
from mms.sources import Snapshot

T = TypeVar("T")
_Listing = dict[Key, Snapshot]


class Catalogue:
    """The versions that may be asked for. It never changes; a new one takes its place."""

    def __init__(self, listing: _Listing, default: str | None) -> None:
        self.listing, self._default = listing, default
        self.versions: dict[str, list[int]] = {}
        for name, number in sorted(listing):
            self.versions.setdefault(name, []).append(number)

    def resolve(self, name: str | None, version: str | int) -> Key:
        """Both often come from a request, so a wrong one is the caller's error."""
        name = self._default or name
        if name is None:
            raise BadRequest(f"model_name is needed; the models are {', '.join(self.versions):.1000}")
        if name not in self.versions:
            raise NotFound(f"There is no model {name!r:.80}; the models are {', '.join(self.versions):.1000}")
        if version == "latest":
            return name, self.versions[name][-1]
        numbers = {str(each): each for each in self.versions[name]}
        if str(version) not in numbers:
            raise NotFound(f"Model {name} has no version {version!r:.80}; it has {', '.join(numbers)}")
        return name, numbers[str(version)]


class ModelStore(Generic[T]):
    """Loads each version once, on first use. Thread-safe, but only one thread may call `refresh`."""

    def __init__(self, models: Models, folder: Path, load: Callable[[str, Path], T]) -> None:
        """Downloads go to `folder`."""
        self._models = models
        self._cache = Cache(folder, models.cache_size, models.disk_cache_size, load)
        self._seen = self._list()
        self._broken: dict[Key, str] = {}  # The values are the fingerprints that failed.
        self._complaint = ""
        self.catalogue = Catalogue(self._seen, models.default)
        if models.dir and not self._seen:
            raise NotFound(f"{models.dir} must hold a folder for each model, but has none")
        for name, url in models.paths.items():
            if name not in self.catalogue.versions:
                raise NotFound(f"Model {name} has no files at {url}")
        if not models.cache_size:
            for key, snapshot in self._seen.items():
                self._cache.keep_on_disk(key, snapshot)

    def get(self, name: str | None, version: str | int) -> T:
        catalogue = self.catalogue
        key = catalogue.resolve(name, version)
        try:
            return self._cache.get(key, catalogue.listing[key].url)
        except NotFound:
            if catalogue is self.catalogue:
                raise
        return self.get(name, version)  # That version was withdrawn a moment ago.

    def follow(self) -> None:
        """If the thread dies, `environment.watch_threads` ends the instance."""
        threading.Thread(target=self._poll, name="model-poller", daemon=True).start()

    def refresh(self) -> None:
        """Act on what two listings in a row agree on: anything else may be half written."""
        try:
            before, self._seen = self._seen, self._list()
        except Error as error:
            self._complain(f"Serving the models as last listed: {error}")
            return
        held = self._cache.snapshots()
        in_use = {name for name, _ in held}
        offered = dict(self.catalogue.listing)
        for key, snapshot in self._seen.items():
            current = held.get(key) or offered.get(key)
            if _same(snapshot, current) and key in offered:
                continue
            if not _same(snapshot, before.get(key)) or self._broken.get(key) == snapshot.fingerprint:
                continue
            # What could take the traffic of a cached version must first prove that it loads.
            is_latest = key[1] >= self.catalogue.versions.get(key[0], [0])[-1]
            loads_now = key in held or (key[0] in in_use and is_latest) or not self._models.cache_size
            if loads_now and not self._try(key, snapshot):
                continue
            offered[key] = snapshot
            if loads_now:
                self._publish(offered)
        # A version stays while all that would replace it is unfinished or broken.
        stuck = {name for name, _ in self._seen} - {key[0] for key in self._seen if key in offered}
        gone = [key for key in offered if not (key in self._seen or key in before or key[0] in stuck)]
        for key in gone:
            del offered[key]
        self._publish(offered)
        for key in gone:
            self._cache.drop(key)

    def _publish(self, offered: _Listing) -> None:
        self.catalogue = Catalogue(dict(offered), self._models.default)
        self._cache.trim()

    def _try(self, key: Key, snapshot: Snapshot) -> bool:
        try:
            self._cache.replace(key, snapshot)
        except (Exception, SystemExit) as error:  # `load_model` can raise anything.
            if not isinstance(error, Unavailable | Conflict):
                self._broken[key] = snapshot.fingerprint
            self._complain(
                f"Version {key[1]} of model {key[0]} cannot be loaded from {snapshot.url}: {error!r}"
            )
            return False
        print(f"Loaded version {key[1]} of model {key[0]} from {snapshot.url}")
        return True

    def _poll(self) -> None:
        while True:
            time.sleep(self._models.poll_s)
            self.refresh()

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            print(complaint, file=sys.stderr)
        self._complaint = complaint

    def _list(self) -> _Listing:
        found = {name: sources.snapshot(url) for name, url in self._models.paths.items()}
        if url := self._models.dir:
            if whole := sources.snapshot(url):
                found.update(whole.subfolders())
            elif not sources.is_remote(url):  # It may be a mount that is down.
                raise Unavailable(f"{url} does not exist")
        return {
            (name, number): version
            for name, model in found.items()
            if model and model.files
            for number, version in _versions(model).items()
        }


def _versions(model: Snapshot) -> dict[int, Snapshot]:
    return {int(name): each for name, each in model.subfolders().items() if name.isdecimal()} or {1: model}


def _same(one: Snapshot, other: Snapshot | None) -> bool:
    return other is not None and one.fingerprint == other.fingerprint
