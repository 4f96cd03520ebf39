"""The file in `--state-dir` from which loads come back after a restart."""

import dataclasses

from mms.core.errors import Error
from mms.core.registration import Registration
from mms.supervisor.host import Host
from mms.supervisor.models import stored
from mms.supervisor.resources.shortages import as_load_error

FORMAT = 1


class Registrations:
    def __init__(self, host: Host) -> None:
        self._host, self._path = host, host.paths.registrations
        self._entries: dict[str, Registration] = {}

    def read(self) -> list[Registration]:
        try:
            found = [Registration(**each) for each in stored.read(self._path, FORMAT, "models")]
        except TypeError as error:
            raise Error(f"{self._path} cannot be read ({error}); mend or remove it") from None
        self._entries = {each.key: each for each in found}
        return found

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def put(self, registration: Registration) -> None:
        if registration.base and self._host.settings.state_dir:
            self._write(self._entries | {registration.key: registration})

    def drop(self, key: str) -> None:
        if key in self._entries:
            self._write({other: each for other, each in self._entries.items() if other != key})

    def _write(self, entries: dict[str, Registration]) -> None:
        rows = [dataclasses.asdict(each) for each in entries.values()]
        try:
            self._host.disk_reserve.retry_if_full(lambda: stored.write(self._path, FORMAT, "models", rows))
        except OSError as error:
            raise as_load_error(error) from None
        self._entries = entries
