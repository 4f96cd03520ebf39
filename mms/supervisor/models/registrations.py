"""The file in `--state-dir` from which models come back after a restart."""

import json
import os

from mms.core.errors import Error
from mms.core.registration import STORED_FIELDS, Registration
from mms.supervisor.host import Host
from mms.supervisor.resources.shortages import as_load_error

FORMAT = 1


class Registrations:
    def __init__(self, host: Host) -> None:
        self._host, self._path = host, host.paths.registrations
        self._entries: dict[str, Registration] = {}

    def read(self) -> list[Registration]:
        """A file that cannot be read is an error, because the next write would replace it."""
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["format"] != FORMAT:
                raise Error(f"{self._path} has format {stored['format']!r}, and this release reads {FORMAT}")
            found = [Registration(**each) for each in stored["models"]]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise Error(f"{self._path} cannot be read ({error}); mend or remove it") from None
        self._entries = {each.key: each for each in found}
        return found

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def put(self, registration: Registration) -> None:
        if registration.base and self._host.settings.state_dir:
            self._replace(self._entries | {registration.key: registration})

    def drop(self, key: str) -> None:
        if key in self._entries:
            self._replace({other: each for other, each in self._entries.items() if other != key})

    def _replace(self, entries: dict[str, Registration]) -> None:
        rows = [{name: getattr(each, name) for name in STORED_FIELDS} for each in entries.values()]
        text = json.dumps({"format": FORMAT, "models": rows}, indent=1)
        try:
            self._host.disk_reserve.retry_if_full(lambda: self._write(text))
        except OSError as error:
            raise as_load_error(error) from None
        self._entries = entries

    def _write(self, text: str) -> None:
        """A kill or power loss at any moment leaves the old list or the new one."""
        staged = self._path.with_suffix(".new")
        with staged.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(staged, self._path)
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
