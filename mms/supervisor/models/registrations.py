"""The file in `--state-dir` from which models come back after a restart."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from mms.core.errors import Error
from mms.core.registration import STORED_FIELDS, Registration
from mms.supervisor.host import Host
from mms.supervisor.resources.shortages import as_load_error

FORMAT = 2
_READABLE = (1, FORMAT)  # Format 1 has no `store`, and no `stopped` in its models.


@dataclass(frozen=True)
class EntryState:
    """What outlasts the model of an entry in the store."""

    settings: dict[str, Any] = field(default_factory=dict)  # These were changed through the API.
    # A version that the replay gate has stopped leads to its files' fingerprint, and the reason.
    stopped: dict[str, list[str]] = field(default_factory=dict)
    own_rule: dict[str, Any] = field(default_factory=dict)  # Its `mms.toml` last stated this.
    # Each key of a rule from the API leads to the fingerprints of the `mms.toml` files that came before it.
    overruled: dict[str, list[str]] = field(default_factory=dict)


class Registrations:
    def __init__(self, host: Host) -> None:
        self._host, self._path = host, host.paths.registrations
        self._entries: dict[str, Registration] = {}
        self._store: dict[str, EntryState] = {}

    def read(self) -> list[Registration]:
        """A file that cannot be read is an error, because the next write would replace it."""
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["format"] not in _READABLE:
                raise Error(f"{self._path} has format {stored['format']!r}, and this release reads {FORMAT}")
            found = [Registration(**each) for each in stored["models"]]
            self._store = {name: EntryState(**each) for name, each in stored.get("store", {}).items()}
        except FileNotFoundError:
            return []
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise Error(f"{self._path} cannot be read ({error}); mend or remove it") from None
        self._entries = {each.key: each for each in found}
        return found

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def put(self, registration: Registration) -> None:
        name = registration.name
        if registration.is_from_store:
            self.put_entry(name, replace(self.entry(name), settings=registration.settings))
        elif registration.base and self._host.settings.state_dir:
            self._replace(self._entries | {registration.key: registration}, self._store)

    def drop(self, key: str) -> None:
        if key in self._entries:
            self._replace({other: each for other, each in self._entries.items() if other != key}, self._store)

    def entry(self, name: str) -> EntryState:
        return self._store.get(name) or EntryState()

    def put_entry(self, name: str, state: EntryState) -> None:
        if state != self.entry(name):
            self._replace(self._entries, self._store | {name: state})

    def _replace(self, entries: dict[str, Registration], store: dict[str, EntryState]) -> None:
        rows = [{name: getattr(each, name) for name in STORED_FIELDS} for each in entries.values()]
        states = {name: asdict(each) for name, each in store.items()}
        text = json.dumps({"format": FORMAT, "models": rows, "store": states}, indent=1)
        try:
            if self._host.settings.state_dir:
                self._host.disk_reserve.retry_if_full(lambda: self._write(text))
        except OSError as error:
            raise as_load_error(error) from None
        self._entries, self._store = entries, store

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
