"""Remembers the versions of an entry that the replay gate has stopped, for as long as their folders stay.

A change to the files that versions share frees none, because after an eviction it would pass untried.
"""

from dataclasses import replace

from mms.sources import Snapshot
from mms.supervisor.models.registrations import Registrations
from mms.supervisor.store.fingerprints import of_folder


def reasons(stored: Registrations, name: str, snapshot: Snapshot) -> dict[str, str]:
    marks = stored.entry(name).stopped.items()
    return {version: reason for version, (files, reason) in marks if files == of_folder(snapshot, version)}


def keep(stored: Registrations, name: str, snapshot: Snapshot, stopped: dict[str, str]) -> None:
    marks = {version: [of_folder(snapshot, version), reason] for version, reason in stopped.items()}
    stored.put_entry(name, replace(stored.entry(name), stopped=marks))


def add(stored: Registrations, name: str, snapshot: Snapshot, version: str, reason: str) -> None:
    entry = stored.entry(name)
    stored.put_entry(
        name, replace(entry, stopped=entry.stopped | {version: [of_folder(snapshot, version), reason]})
    )
