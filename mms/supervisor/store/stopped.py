"""Remembers the versions of an entry that the replay gate has stopped, for as long as their files stay."""

from dataclasses import replace

from mms import sources
from mms.supervisor.models.registrations import Registrations


def reasons(stored: Registrations, name: str, snapshot: sources.Snapshot) -> dict[str, str]:
    marks = stored.entry(name).stopped.items()
    return {version: reason for version, (files, reason) in marks if files == _fingerprint(snapshot, version)}


def keep(stored: Registrations, name: str, snapshot: sources.Snapshot, stopped: dict[str, str]) -> None:
    marks = {version: [_fingerprint(snapshot, version), reason] for version, reason in stopped.items()}
    stored.put_entry(name, replace(stored.entry(name), stopped=marks))


def _fingerprint(snapshot: sources.Snapshot, version: str) -> str:
    return snapshot.subfolders().get(version, snapshot).fingerprint
