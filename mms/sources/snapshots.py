"""What a location held at one moment."""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from mms.catalog import MODEL_SUFFIXES, TEXT_SUFFIXES
from mms.core import logs
from mms.core.errors import Conflict, TooLarge

MAX_FILES = 100_000
# A file with one of these can be a whole model.
SUFFIXES = (
    ".tar.gz",
    ".tgz",
    ".tar",
    ".zip",
    ".mar",
    *sorted(MODEL_SUFFIXES, key=TEXT_SUFFIXES.__contains__),
)


class File(NamedTuple):
    path: str  # This is relative to the snapshot's URL, or is the name of a lone file.
    size: int | None  # An HTTP server need not tell.
    stamp: str  # This ETag, generation or time changes with the content.
    is_executable: bool = False
    is_gzipped: bool = False  # It was compressed for storage. The size is that of the stored bytes.


@dataclass(frozen=True)
class Snapshot:
    url: str
    files: tuple[File, ...]
    is_file: bool = False

    @classmethod
    def of_folder(cls, url: str, files: Iterable[File]) -> "Snapshot":
        kept: list[File] = []
        for file in files:
            # Consoles make a folder by storing an empty object whose key ends in a slash.
            if file.path.rpartition("/")[2] and not any(map(is_hidden, file.path.split("/"))):
                kept.append(file)
            if len(kept) > MAX_FILES:
                raise too_many_files(url)
        return cls(url, tuple(sorted(kept)))

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(ascii([tuple(each) for each in self.files]).encode()).hexdigest()[:32]

    @property
    def size(self) -> int:
        return sum(each.size or 0 for each in self.files)

    def url_of(self, file: File) -> str:
        return self.url if self.is_file else f"{self.url.removesuffix('/')}/{file.path}"

    def subfolders(self) -> dict[str, "Snapshot"]:
        inside: dict[str, list[File]] = {}
        for file in self.files:
            name, _, rest = file.path.partition("/")
            if rest:
                inside.setdefault(name, []).append(file._replace(path=rest))
        base = self.url.removesuffix("/")
        return {name: Snapshot(f"{base}/{name}", tuple(files)) for name, files in inside.items()}


def is_hidden(name: str) -> bool:
    return name == "__pycache__" or (name.startswith(".") and name != "..")


def too_many_files(url: str) -> TooLarge:
    return TooLarge(f"{url} holds more than {MAX_FILES} files")


def changed(url: str) -> Conflict:
    return Conflict(f"{logs.redact(url)} changed while it was being fetched")
