"""Remembers the versions of an entry that the replay gate has stopped, while the files to blame stay.

Those are the version's folder, or the whole entry if that folder had served before the upload.
"""

from dataclasses import replace

from mms.sources import Snapshot
from mms.supervisor.models.registrations import Registrations
from mms.supervisor.store.fingerprints import of_folder


def reasons(stored: Registrations, name: str, snapshot: Snapshot) -> dict[str, str]:
    return {
        version: reason
        for version, (files, reason) in stored.entry(name).stopped.items()
        if files in (snapshot.fingerprint, of_folder(snapshot, version))
    }


def keep(stored: Registrations, name: str, snapshot: Snapshot, stopped: dict[str, str]) -> None:
    marks = {version: [of_folder(snapshot, version), reason] for version, reason in stopped.items()}
    stored.put_entry(name, replace(stored.entry(name), stopped=marks))


def add(
    stored: Registrations,
    name: str,
    snapshot: Snapshot,
    version: str,
    reason: str,
    served: Snapshot | None = None,
) -> None:
    """The version has answered well from the files that `served` lists."""
    entry, files = stored.entry(name), of_folder(snapshot, version)
    blamed = snapshot.fingerprint if served and of_folder(served, version) == files else files
    stored.put_entry(name, replace(entry, stopped=entry.stopped | {version: [blamed, reason]}))
