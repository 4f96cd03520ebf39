"""A job's files, local or in S3, under the same roots and prefixes as models."""

import contextlib
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mms import sources
from mms.core import logs
from mms.core.errors import BadRequest, Forbidden
from mms.core.units import MIB
from mms.loading.roots import Roots
from mms.settings.server import Settings
from mms.sources import aws, s3
from mms.sources.urls import split_bucket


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
        with aws.failing_as(f"list {location}"):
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

    @contextlib.contextmanager
    def open(self, location: str) -> Iterator[IO[bytes]]:
        with aws.failing_as(f"read {location}"):
            if sources.is_remote(location):
                # A download that idled while the queue was full would be cut off, so it is read by ranges.
                yield io.BufferedReader(_Object(location), 4 * MIB)
            else:
                with open(self.check(location), "rb") as file:
                    yield file

    def make_folder(self, folder: str) -> None:
        if not sources.is_remote(folder):
            with aws.failing_as(f"make the output folder {folder}"):
                os.makedirs(folder, exist_ok=True)

    def write(self, job_id: str, folder: str, name: str, content: bytes) -> None:
        """Nobody sees a part of the file, and writing it again replaces it."""
        location = self.check(f"{folder.rstrip('/')}/{name}")
        with aws.failing_as(f"write {location}"):
            if sources.is_remote(location):
                aws.client("s3").put_object(**_object_name(location), Body=content)
                return
            (staging := _staging(job_id, folder)).mkdir(parents=True, exist_ok=True)
            with (staged := Path(self.check(str(staging)), uuid.uuid4().hex)).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(staged, location)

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


class _Object(io.RawIOBase):
    """One version of an S3 object."""

    def __init__(self, url: str) -> None:
        self._name, self._position = _object_name(url), 0
        self._head = aws.client("s3").head_object(**self._name)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if (end := min(self._position + len(buffer), self._head["ContentLength"])) <= self._position:
            return 0
        part = {"Range": f"bytes={self._position}-{end - 1}", "IfMatch": self._head["ETag"]}
        data = aws.client("s3").get_object(**self._name, **part)["Body"].read()
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _object_name(url: str) -> dict[str, str]:
    bucket, key = split_bucket(url)
    return {"Bucket": bucket, "Key": key}


def _staging(job_id: str, folder: str) -> Path:
    return Path(folder, f".{job_id}.partial")
