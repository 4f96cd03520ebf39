"""A job's files, local or in S3, under the same roots and prefixes as models."""

import functools
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mms import sources
from mms.core import logs
from mms.core.errors import BadRequest, Forbidden
from mms.core.units import MIB
from mms.jobs.waiting import Waiter
from mms.loading.roots import Roots
from mms.settings.server import Settings
from mms.sources import aws, s3, threads
from mms.sources.urls import split_bucket

_RANGE_BYTES = 4 * MIB
_BLOCK_BYTES = 2**16
_RANGE_S = 300.0


class Files:
    """Its methods raise Error, and all but `check` take what `check` returns."""

    def __init__(self, settings: Settings) -> None:
        self._roots, self._prefixes = Roots(settings, []), settings.url_prefixes

    def check(self, location: str) -> str:
        """An absolute path or an s3:// URL that a job may use."""
        if not sources.is_remote(location):
            self._roots.require(path := os.path.abspath(location.removeprefix("file://")))
            return path
        if not location.startswith("s3://"):
            raise BadRequest(f"Jobs use local files and s3://, but not {logs.redact(location)}.")
        if not sources.is_within(location, self._prefixes):
            raise Forbidden(f"{location} is not under the store or a prefix given with --allow-url.")
        return location

    def find(self, location: str) -> Iterator[str]:
        """The file itself, a folder's files that are not hidden, or the objects with this prefix."""
        with aws.failing_as(f"list {location}", 400):
            if sources.is_remote(location):
                bucket, prefix = split_bucket(location)
                for file in s3.list_objects(aws.client("s3"), bucket, prefix):
                    url = f"s3://{bucket}/{file.path}"
                    if not url.endswith("/") and sources.is_within(url, self._prefixes):
                        yield url
            elif os.path.isfile(location):
                yield location
            else:
                yield from self._walk(location)

    def read(self, location: str, waiter: Waiter) -> Iterator[bytes]:
        with aws.failing_as(f"read {location}"):
            if sources.is_remote(location):
                yield from _read_object(location, waiter)
            else:
                with open(self.check(location), "rb") as file:
                    yield from iter(lambda: file.read(_BLOCK_BYTES), b"")

    def make_folder(self, folder: str) -> None:
        if not sources.is_remote(folder):
            with aws.failing_as(f"make the output folder {folder}", 400):
                os.makedirs(folder, exist_ok=True)

    def write(self, job_id: str, folder: str, name: str, content: bytes) -> None:
        """Nobody sees a part of the file, and writing it again replaces it."""
        location = self.check(f"{folder.rstrip('/')}/{name}")
        with aws.failing_as(f"write {location}"):
            if sources.is_remote(location):
                aws.client("s3").put_object(**_object_name(location), Body=content)
                return
            (staging := _staging(job_id, folder)).mkdir(parents=True, exist_ok=True)
            staged = Path(self.check(str(staging)), uuid.uuid4().hex)
            try:
                with staged.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(staged, location)
            except OSError:
                staged.unlink(missing_ok=True)
                raise

    def remove_partial(self, job_id: str, folder: str | None) -> None:
        """Remove what killed writers have left."""
        if folder and not sources.is_remote(folder):
            shutil.rmtree(_staging(job_id, folder), ignore_errors=True)

    def _walk(self, folder: str) -> Iterator[str]:
        with os.scandir(folder) as entries:  # os.walk would hold a whole folder's names.
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    yield from self._walk(entry.path)
                elif entry.is_file():
                    yield self.check(entry.path) if entry.is_symlink() else entry.path


def _read_object(url: str, waiter: Waiter) -> Iterator[bytes]:
    """A download that idled while the queue was full would be cut off, so one version is read by ranges."""
    client, name = aws.client("s3"), _object_name(url)

    def ask(request: Callable[[], Any]) -> Any:
        with aws.failing_as(f"read {url}"):
            return threads.within(_RANGE_S, url, request)

    def get(span: str) -> list[bytes]:
        """botocore repeats a call that fails, but not the reading of its body."""
        body = client.get_object(**name, Range=span, IfMatch=head["ETag"])["Body"]
        return list(body.iter_chunks(_BLOCK_BYTES))

    head = waiter.call(ask, functools.partial(client.head_object, **name))
    for start in range(0, head["ContentLength"], _RANGE_BYTES):
        yield from waiter.call(ask, functools.partial(get, f"bytes={start}-{start + _RANGE_BYTES - 1}"))


def _object_name(url: str) -> dict[str, str]:
    bucket, key = split_bucket(url)
    return {"Bucket": bucket, "Key": key}


def _staging(job_id: str, folder: str) -> Path:
    return Path(folder, f".{job_id}.partial")
