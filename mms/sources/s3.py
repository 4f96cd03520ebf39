"""The source for s3:// URLs."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from mms.sources import aws, source
from mms.sources.snapshots import File, Snapshot, changed
from mms.sources.source import CONNECT_S, LIST_S, TRANSFER_S, Checksum, Part, Write
from mms.sources.urls import as_prefix, split_bucket

READS_SPANS = True
SCAN_S = 300.0
_CHUNK_BYTES = 1 << 16  # A read waits for all of it, and only then does progress show.


def children(url: str) -> Iterator[str]:
    bucket, key = split_bucket(url)
    prefix = as_prefix(key)
    with _connect(url, LIST_S) as s3:
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
            yield from (each["Prefix"].removeprefix(prefix) for each in page.get("CommonPrefixes", ()))
            yield from (each["Key"].removeprefix(prefix) for each in page.get("Contents", ()))


def scan(url: str, allowed: Sequence[str] | None) -> Snapshot | None:
    bucket = split_bucket(url)[0]
    with _connect(url, LIST_S) as s3:
        return source.scan_bucket(
            url, functools.partial(_describe, s3, bucket), functools.partial(list_objects, s3, bucket)
        )


def read(part: Part, write: Write) -> Checksum | None:
    bucket, key = split_bucket(part.url)
    span = {"Range": f"bytes={part.span[0]}-{part.span[-1]}"} if part.span else {}
    with _connect(part.url, TRANSFER_S) as s3:
        try:
            reply = s3.get_object(Bucket=bucket, Key=key, IfMatch=part.file.stamp, **span)
        except s3.exceptions.ClientError as error:
            if _status(error) in (404, 412, 416):
                raise changed(part.url) from None
            raise
        with contextlib.closing(reply["Body"]) as body:
            for chunk in body.iter_chunks(_CHUNK_BYTES):
                write(chunk)
    # An ETag is the MD5 only of an object that was uploaded whole, not under KMS, to an ordinary bucket.
    digest = re.fullmatch(r'"([0-9a-f]{32})"', part.file.stamp)
    is_plain = reply.get("ServerSideEncryption") in (None, "AES256") and not bucket.endswith("--x-s3")
    return Checksum("md5", bytes.fromhex(digest[1])) if digest and is_plain else None


def _describe(s3: Any, bucket: str, key: str) -> File | None:
    try:
        reply = s3.head_object(Bucket=bucket, Key=key)
    except s3.exceptions.ClientError as error:
        if _status(error) == 404:
            return None
        raise
    return File(key, reply["ContentLength"], reply["ETag"])


def list_objects(s3: Any, bucket: str, prefix: str) -> Iterator[File]:
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
        yield from (File(each["Key"], each["Size"], each["ETag"]) for each in page.get("Contents", ()))


def _status(error: Any) -> object:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


@contextlib.contextmanager
def _connect(url: str, timeout_s: float) -> Iterator[Any]:
    try:
        import boto3  # noqa: F401
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError
    except ImportError as error:
        raise source.missing_extra(url, "boto3", "s3") from error
    try:
        yield aws.client("s3", attempts=2, connect_timeout=CONNECT_S, read_timeout=timeout_s)
    except (BotoCoreError, ClientError, HTTPError, ValueError) as error:
        raise source.unreadable(url, error) from error
