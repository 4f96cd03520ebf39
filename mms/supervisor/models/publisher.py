"""Keeps the state file up to date, also through a full disk."""

import logging
from typing import Any

from mms.ipc.paths import Paths
from mms.ipc.state import ModelRecord, StateWriter
from mms.supervisor.resources.disk_reserve import DiskReserve

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, paths: Paths, disk_reserve: DiskReserve) -> None:
        self._disk_reserve = disk_reserve
        self._writer = StateWriter(paths)
        self._records: dict[str, dict[str, Any]] = {}
        self._started = False
        self._is_stale = False

    def mark_started(self) -> None:
        self._started = True
        self._publish()

    def put(self, record: ModelRecord) -> None:
        if self._records.get(record.key) != (data := record.to_builtins()):
            self._records[record.key] = data
            self._publish()

    def drop(self, key: str) -> None:
        del self._records[key]
        self._publish()

    def retry_if_stale(self) -> None:
        if self._is_stale:
            self._publish()

    def _publish(self) -> None:
        try:
            self._disk_reserve.retry_if_full(lambda: self._writer.publish(self._started, self._records))
        except OSError as error:
            if not self._is_stale:
                log.error("cannot write the state file, and will keep trying: %s", error)
            self._is_stale = True
        else:
            self._is_stale = False
