"""The source for http:// and https:// URLs, which name single files."""

import contextlib
from collections.abc import Iterator, Sequence
from urllib.parse import urljoin, urlsplit

import requests
from urllib3.exceptions import HTTPError

from mms.catalog import MODEL_SUFFIXES
from mms.core import logs
from mms.core.errors import BadRequest, Forbidden
from mms.core.names import NAME
from mms.sources.snapshots import File, Snapshot, changed
from mms.sources.source import CHUNK_BYTES, CONNECT_S, LIST_S, TRANSFER_S, Part, Write, unreadable
from mms.sources.urls import is_within

READS_SPANS = False
SCAN_S = 30.0
_MAX_REDIRECTS = 10
_ABSENT = (404, 410)


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Given a target, requests would read a redirect's whole body even when told not to follow it."""


def children(url: str) -> Iterator[str]:
    raise BadRequest(f"{logs.redact(url)} cannot be listed: a store is a folder, s3:// or gs://")


def scan(url: str, allowed: Sequence[str] | None) -> Snapshot | None:
    with _get(url, allowed, LIST_S) as reply:  # A signed URL does not permit HEAD.
        return None if reply.status_code in _ABSENT else Snapshot(url, (_file(url, reply),), is_file=True)


def read(part: Part, write: Write) -> None:
    with _get(part.url, part.allowed, TRANSFER_S) as reply:
        if reply.status_code in _ABSENT or _file(part.url, reply) != part.file:
            raise changed(part.url)
        # Some servers label a .tar.gz as encoded, so nothing is decoded. Short reads let a cancel through.
        while chunk := reply.raw.read1(CHUNK_BYTES, decode_content=False):
            write(chunk)


def _file(url: str, reply: requests.Response) -> File:
    name = urlsplit(url).path.rpartition("/")[2]
    stamp = reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")
    fallback = "model" + next(filter(name.endswith, MODEL_SUFFIXES), "")
    return File(name if NAME.fullmatch(name) else fallback, reply.raw.length_remaining, stamp)


@contextlib.contextmanager
def _get(url: str, allowed: Sequence[str] | None, timeout_s: float) -> Iterator[requests.Response]:
    hop = url
    try:
        with _Session() as session:
            session.headers["Accept-Encoding"] = "identity"
            for _ in range(_MAX_REDIRECTS + 1):
                if allowed is not None and not is_within(hop, allowed):
                    how = "" if hop == url else f" redirects to {logs.redact(hop)} which"
                    raise Forbidden(f"{logs.redact(url)}{how} is not under a prefix given with --allow-url.")
                timeout = (CONNECT_S, timeout_s)
                with session.get(hop, stream=True, allow_redirects=False, timeout=timeout) as reply:
                    if not reply.is_redirect:
                        if reply.status_code not in (200, *_ABSENT):
                            raise unreadable(url, f"the server answered {reply.status_code} {reply.reason}")
                        yield reply
                        return
                    hop = urljoin(hop, reply.headers["Location"])
    except (requests.RequestException, HTTPError, ValueError) as error:
        raise unreadable(url, _first_cause(error)) from None
    raise unreadable(url, f"it redirects more than {_MAX_REDIRECTS} times")


def _first_cause(error: BaseException) -> BaseException:
    """The errors wrapped around it quote the query, which may hold a signature."""
    cause = error.__cause__ or error.__context__
    return _first_cause(cause) if cause else error
