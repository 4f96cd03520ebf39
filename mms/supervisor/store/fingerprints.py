"""Tells whether a part of an entry has changed. Hashing a large entry takes a while."""

from dataclasses import replace

from mms.sources import Snapshot


def of_folder(snapshot: Snapshot, version: str) -> str:
    """The version's own folder, or the whole entry if it has no such folder."""
    return snapshot.subfolders().get(version, snapshot).fingerprint


def of_settings(snapshot: Snapshot) -> str:
    """The entry's `mms.toml`, or the whole entry if that may be inside an archive."""
    files = tuple(each for each in snapshot.files if each.path.rpartition("/")[2] == "mms.toml")
    return replace(snapshot, files=files or snapshot.files).fingerprint


def with_shared_files(snapshot: Snapshot) -> dict[str, str]:
    """Each numbered folder with the files outside them all, and under "" the whole entry.

    These decide a version's answers. `mms.toml` is left out, because it changes with each rule.
    """
    files = [(each.path.partition("/")[0], each) for each in snapshot.files if each.path != "mms.toml"]
    numbered = {top for top, _ in files if top.isdecimal()}

    def without(others: set[str]) -> str:
        return replace(snapshot, files=tuple(each for top, each in files if top not in others)).fingerprint

    return {"": without(set())} | {each: without(numbered - {each}) for each in numbered}
