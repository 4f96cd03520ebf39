"""The table of sources, what each provides, and what they share."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, Protocol, cast

from mms.core import logs
from mms.core.errors import BadRequest, Unavailable
from mms.sources.snapshots import SUFFIXES, File, Snapshot
from mms.sources.urls import as_prefix, scheme_of, split_bucket

# Each module is imported on first use, and its library with it.
SCHEMES = {
    "file": "mms.sources.local",
    "s3": "mms.sources.s3",
    "gs": "mms.sources.gcs",
    "http": "mms.sources.http",
    "https": "mms.sources.http",
}
CHUNK_BYTES = 1 << 20
CONNECT_S = 2
LIST_S = 4  # Callers wait on a listing, so it gives up sooner than a transfer.
TRANSFER_S = 20


class Checksum(NamedTuple):
    algorithm: Literal["md5", "crc32c"]
    digest: bytes


class Part(NamedTuple):
    """Some bytes of one file."""

    url: str
    file: File
    span: range | None  # None stands for the whole file.
    allowed: Sequence[str] | None


Write = Callable[[bytes], object]


class Source(Protocol):
    """Each call raises Unavailable if the source cannot be reached, or refuses."""

    READS_SPANS: bool
    SCAN_S: float | None  # A listing or a scan that takes longer is abandoned.

    def children(self, url: str) -> Iterable[str]:
        """The names directly in a folder. Those of folders end in a slash."""

    def scan(self, url: str, allowed: Sequence[str] | None) -> Snapshot | None:
        """None if there is nothing at `url`."""

    def read(self, part: Part, write: Write) -> Checksum | None:
        """Return the whole file's checksum, if known. Raises Conflict if the file has changed."""


def source_of(url: str) -> Source:
    if (scheme := scheme_of(url)) not in SCHEMES:
        raise BadRequest(f"{scheme}:// is not supported; the schemes are {', '.join(SCHEMES)}")
    return cast(Source, importlib.import_module(SCHEMES[scheme]))


def scan_bucket(
    url: str, describe: Callable[[str], File | None], list_under: Callable[[str], Iterable[File]]
) -> Snapshot | None:
    """The URL names an object or a folder's prefix. Both callbacks give files whose paths are whole keys."""
    key = split_bucket(url)[1]
    prefix = as_prefix(key)

    def as_file() -> Snapshot | None:
        if key == prefix or not (file := describe(key)):
            return None
        return Snapshot(url, (file._replace(path=key.rpartition("/")[2]),), is_file=True)

    def as_folder() -> Snapshot | None:
        files = (each._replace(path=each.path.removeprefix(prefix)) for each in list_under(prefix))
        folder = Snapshot.of_folder(url, files)
        return folder if folder.files else None

    # Trying the likelier form first saves a request, and an archive then needs no right to list.
    return (as_file() or as_folder()) if key.endswith(SUFFIXES) else (as_folder() or as_file())


def unreadable(url: str, cause: object) -> Unavailable:
    return Unavailable(f"{logs.redact(url)} cannot be read: {logs.redact(str(cause))}")


def missing_extra(url: str, library: str, extra: str) -> Unavailable:
    return unreadable(url, f"{library} is missing; run pip install 'mms-server[{extra}]'")
