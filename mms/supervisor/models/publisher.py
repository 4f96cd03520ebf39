"""Keeps the state file up to date, also through a full disk."""

import logging

from mms.core.errors import Error
from mms.ipc.paths import Paths
from mms.ipc.state import ModelRecord, StateWriter
from mms.supervisor.resources.disk_reserve import DiskReserve

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, paths: Paths, disk_reserve: DiskReserve) -> None:
        self._disk_reserve, self._path = disk_reserve, paths.instances
        self._writer = StateWriter(paths)
        self._records: dict[str, bytes] = {}
        self._companions: dict[str, set[str]] = {}
        self.has_started = False
        self._failure: OSError | None = None  # This is set while the file is out of date.

    def mark_started(self) -> None:
        """Raises Error if that cannot be published, because no request would find a model."""
        self.has_started = True
        self._publish()
        if self._failure:
            raise Error(f"cannot write {self._path}: {self._failure.strerror}")

    def put(self, record: ModelRecord, *companions: ModelRecord) -> None:
        """Its earlier companions go in the same step, so that no reader sees half of a change."""
        new = {each.key: each.pack() for each in (record, *companions)}
        stale = self._companions.pop(record.key, set()) - new.keys()
        if companions:
            self._companions[record.key] = {each.key for each in companions}
        if stale or any(self._records.get(key) != data for key, data in new.items()):
            self._records |= new
            self._remove(stale)

    def drop(self, key: str) -> None:
        self._remove({key, *self._companions.pop(key, ())})

    def _remove(self, keys: set[str]) -> None:
        for key in keys:
            del self._records[key]
        self._publish()

    def retry_if_stale(self) -> None:
        if self._failure:
            self._publish()

    def _publish(self) -> None:
        try:
            self._disk_reserve.retry_if_full(lambda: self._writer.publish(self.has_started, self._records))
        except OSError as error:
            if not self._failure:
                log.error("cannot write the state file, and will keep trying: %s", error)
            self._failure = error
        else:
            self._failure = None
