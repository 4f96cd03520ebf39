"""What the module of each scheme provides."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from mms.core import logs
from mms.core.errors import Unavailable
from mms.sources.snapshots import File, Snapshot

CHUNK_BYTES = 1 << 20
CONNECT_S = 2
LOOK_S = 4  # callers wait on a listing, so it gives up sooner than a transfer
TRANSFER_S = 20


class Checksum(NamedTuple):
    algorithm: Literal["md5", "crc32c"]
    digest: bytes


class Part(NamedTuple):
    """Some bytes of one file."""

    url: str
    file: File
    span: range | None  # None is all of it
    allowed: Sequence[str] | None


Write = Callable[[bytes], object]


class Source(Protocol):
    """Each call raises Unavailable if the source cannot be reached, or refuses."""

    READS_SPANS: bool

    def children(self, url: str) -> Iterable[str]:
        """The names directly in a folder. Those of folders end in a slash."""

    def scan(self, url: str, allowed: Sequence[str] | None) -> Snapshot | None:
        """None if there is nothing at `url`."""

    def read(self, part: Part, write: Write) -> Checksum | None:
        """Return the whole file's checksum, if known. Raises Conflict if the file has changed."""


def unreadable(url: str, cause: object) -> Unavailable:
    return Unavailable(f"{logs.redact(url)} cannot be read: {logs.redact(str(cause))}")


def missing_extra(url: str, library: str, extra: str) -> Unavailable:
    return unreadable(url, f"{library} is missing; run pip install 'mms-server[{extra}]'")
