"""The source for gs:// URLs. Google's library finds the credentials, and reads STORAGE_EMULATOR_HOST."""

import base64
import contextlib
import functools
import os
import types
from collections.abc import Iterator, Sequence
from typing import Any

from mms.sources import source
from mms.sources.snapshots import File, Snapshot, changed
from mms.sources.source import CONNECT_S, LIST_S, TRANSFER_S, Checksum, Part, Write
from mms.sources.urls import as_prefix, split_bucket

READS_SPANS = True
SCAN_S = 300.0
_LIST_OPTIONS = {"timeout": (CONNECT_S, LIST_S), "retry": None}  # The library retries for two minutes.


def children(url: str) -> Iterator[str]:
    prefix = as_prefix(split_bucket(url)[1])
    with _connect(url) as bucket:
        blobs = bucket.list_blobs(prefix=prefix, delimiter="/", **_LIST_OPTIONS)
        yield from (each.name.removeprefix(prefix) for each in blobs)
        yield from (each.removeprefix(prefix) for each in blobs.prefixes)  # Reading the pages fills it.


def scan(url: str, allowed: Sequence[str] | None) -> Snapshot | None:
    with _connect(url) as bucket:
        return source.scan_bucket(
            url,
            lambda key: _file(blob) if (blob := bucket.get_blob(key, **_LIST_OPTIONS)) else None,
            lambda prefix: map(_file, bucket.list_blobs(prefix=prefix, **_LIST_OPTIONS)),
        )


def read(part: Part, write: Write) -> Checksum | None:
    with _connect(part.url) as bucket:
        from google.api_core.exceptions import NotFound

        blob = bucket.get_blob(split_bucket(part.url)[1], **_LIST_OPTIONS)
        if not blob or _file(blob).stamp != part.file.stamp:
            raise changed(part.url)
        checksum = Checksum("crc32c", base64.b64decode(blob.crc32c)) if blob.crc32c else None
        try:
            blob.download_to_file(  # It reads only this generation.
                types.SimpleNamespace(write=write),
                start=part.span[0] if part.span else None,
                end=part.span[-1] if part.span else None,
                raw_download=True,
                checksum=None,
                timeout=(CONNECT_S, TRANSFER_S),
                retry=None,
            )
        except NotFound:
            raise changed(part.url) from None
    return checksum


def _file(blob: Any) -> File:
    return File(
        blob.name, blob.size, f"{blob.generation}:{blob.crc32c}", is_gzipped=blob.content_encoding == "gzip"
    )


@contextlib.contextmanager
def _connect(url: str) -> Iterator[Any]:
    try:
        import google.cloud.storage  # noqa: F401
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import GoogleAuthError
        from requests import RequestException
        from urllib3.exceptions import HTTPError
    except ImportError as error:
        raise source.missing_extra(url, "google-cloud-storage", "gcs") from error
    try:
        yield _client(os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST")).bucket(split_bucket(url)[0])
    except (GoogleAPIError, GoogleAuthError, RequestException, HTTPError, ValueError, IndexError) as error:
        raise source.unreadable(url, error) from error


@functools.lru_cache(8)
def _client(pid: int, emulator: str | None) -> Any:
    """Each process has its own, because a fork must not share its connections."""
    from google.cloud.storage import Client

    return Client.create_anonymous_client() if emulator else Client(project=None)
