"""Brings a snapshot's files to the local disk, whole or not at all."""

import concurrent.futures
import contextlib
import gzip
import hashlib
import os
import shutil
import threading
import time
import uuid
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import google_crc32c

from mms.core import logs
from mms.core.errors import BadRequest, Error, TooLarge, Unavailable
from mms.core.units import MIB
from mms.sources import threads
from mms.sources.snapshots import File, Snapshot
from mms.sources.source import CHUNK_BYTES, Checksum, Part, source_of, unreadable
from mms.sources.urls import is_remote

PART_BYTES = 32 << 20
REPORT_S = 2.0
_THREADS = 8
_STALL_S = 45.0  # It is long enough for two tries to time out, and for the third to begin.
_MIN_PROGRESS = 45 * 1024  # A download that brings fewer bytes in that time is given up.
_STOP_S = 1.0
_GZIP_MAGIC = b"\x1f\x8b"
_PAUSES_S = (0.2, 1.0)  # One comes before each further try.
_HASHERS: dict[str, Callable[[], Any]] = {
    "md5": lambda: hashlib.md5(usedforsecurity=False),
    "crc32c": google_crc32c.Checksum,
}


def download(
    snapshot: Snapshot,
    destination: Path,
    *,
    cancelled: threading.Event,
    report: Callable[[str], None],
    max_bytes: int,
    allowed: Sequence[str] | None = None,
    previous: tuple[Snapshot, Path] | None = None,
) -> Path:
    """Make the folder `destination`, and return it, or the file in it if the snapshot is of a file.

    `previous` is an earlier download, whose unchanged files are linked instead of fetched.
    Raises Conflict if the source has changed since the snapshot, Unavailable, TooLarge or OSError.
    """
    _check(snapshot, max_bytes)
    staging = destination.with_name(f".staging-{uuid.uuid4().hex}")
    staging.mkdir(parents=True)
    try:
        for folder in {os.path.dirname(each.path) for each in snapshot.files} - {""}:
            (staging / folder).mkdir(parents=True, exist_ok=True)
        linked = _link_unchanged(snapshot, staging, *previous) if previous else set()
        transfer = _Transfer(snapshot, staging, cancelled, max_bytes, allowed)
        transfer.run([each for each in snapshot.files if each not in linked], report)
        staging.rename(destination)
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    return destination / snapshot.files[0].path if snapshot.is_file else destination


def _check(snapshot: Snapshot, max_bytes: int) -> None:
    if snapshot.size > max_bytes:
        raise _too_large(snapshot, max_bytes)
    paths = {each.path for each in snapshot.files}
    for path in paths:
        names = path.split("/")
        if ".." in names or "" in names or "\0" in path:
            raise BadRequest(f"{snapshot.url} has the key {path!r}, which points outside it or is malformed")
        if any("/".join(names[:depth]) in paths for depth in range(1, len(names))):
            raise BadRequest(f"{snapshot.url} has the key {path!r}, whose folder is also a file")


def _too_large(snapshot: Snapshot, max_bytes: int) -> TooLarge:
    return TooLarge(f"{logs.redact(snapshot.url)} is larger than the limit of {max_bytes / MIB:g} MiB")


def _link_unchanged(snapshot: Snapshot, staging: Path, old: Snapshot, place: Path) -> set[File]:
    folder = place.parent if place.is_file() else place
    linked = set()
    for file in set(snapshot.files) & set(old.files):
        try:
            if file.stamp and (folder / file.path).stat().st_size == file.size:
                os.link(folder / file.path, staging / file.path)
                linked.add(file)
        except OSError:  # It was evicted meanwhile, or is on another file system.
            continue
    return linked


class _Transfer:
    def __init__(
        self,
        snapshot: Snapshot,
        staging: Path,
        cancelled: threading.Event,
        max_bytes: int,
        allowed: Sequence[str] | None,
    ) -> None:
        self._snapshot, self._staging, self._cancelled = snapshot, staging, cancelled
        self._max_bytes, self._allowed = max_bytes, allowed
        self._source, self._shown = source_of(snapshot.url), logs.redact(snapshot.url)
        self._failed = threading.Event()
        self._received: dict[tuple[File, range | None], int] = {}
        self._progress = 0  # It never falls, and a finished part counts as enough.
        self._unchecked: dict[File, Checksum] = {}  # These files came in several parts.

    def run(self, files: Sequence[File], report: Callable[[str], None]) -> None:
        parts = [part for each in files for part in self._split(each)]
        self._received = {(each.file, each.span): 0 for each in parts}
        if is_remote(self._snapshot.url):
            self._run_in_parallel(parts, sum(each.size or 0 for each in files), report)
        else:
            for part in parts:
                self._fetch(part)
        room = self._max_bytes - self._snapshot.size
        for file in files:
            if file.is_gzipped:
                room = self._inflate(file, room + (file.size or 0))
        self._raise_if_cancelled()

    def _split(self, file: File) -> list[Part]:
        whole, size = Part(self._snapshot.url_of(file), file, None, self._allowed), file.size or 0
        if not self._source.READS_SPANS or size <= PART_BYTES:
            return [whole]
        return [whole._replace(span=range(size)[at : at + PART_BYTES]) for at in range(0, size, PART_BYTES)]

    def _run_in_parallel(self, parts: Sequence[Part], size: int, report: Callable[[str], None]) -> None:
        started = time.monotonic()
        total = f" of {size / MIB:.1f}" if size else ""
        waiting = deque(parts)

        def fetch_all() -> None:
            while part := _take(waiting):
                self._fetch_with_retries(part)
                self._progress += _MIN_PROGRESS

        pending = {threads.start(fetch_all) for _ in parts[:_THREADS]}
        progress, progressed_at = 0, started
        try:
            while pending:
                done, pending = concurrent.futures.wait(pending, REPORT_S, concurrent.futures.FIRST_EXCEPTION)
                for each in done:
                    each.result()
                self._raise_if_cancelled()
                if self._progress - progress >= _MIN_PROGRESS:
                    progress, progressed_at = self._progress, time.monotonic()
                elif time.monotonic() - progressed_at > _STALL_S:
                    cause = f"the download stalled, or came at under 1 KiB a second, for {_STALL_S:g} s"
                    raise unreadable(self._snapshot.url, cause)
                if pending:
                    report(f"downloading {self._shown}: {self._mebibytes():.1f}{total} MiB")
        except BaseException:
            self._failed.set()
            concurrent.futures.wait(pending, _STOP_S)  # A thread that is still blocked then writes no more.
            raise
        with concurrent.futures.ThreadPoolExecutor(_THREADS, "verify") as pool:
            list(pool.map(self._verify, self._unchecked, self._unchecked.values()))
        report(f"downloaded {self._shown}: {self._mebibytes():.1f} MiB in {time.monotonic() - started:.1f} s")

    def _mebibytes(self) -> float:
        return sum(self._received.values()) / MIB

    def _fetch_with_retries(self, part: Part) -> None:
        for pause_s in _PAUSES_S:
            try:
                self._fetch(part)
                return
            except Unavailable:
                self._cancelled.wait(pause_s)
        self._fetch(part)

    def _fetch(self, part: Part) -> None:
        self._raise_if_cancelled()
        file, key = part.file, (part.file, part.span)
        expected = len(part.span) if part.span else file.size
        self._received[key] = 0
        flags = os.O_WRONLY | os.O_CREAT | (0 if part.span else os.O_TRUNC)
        mode = 0o777 if file.is_executable else 0o666
        with open(os.open(self._staging / file.path, flags, mode), "wb") as output:
            output.seek(part.span.start if part.span else 0)

            def write(chunk: bytes) -> None:
                self._raise_if_cancelled()
                self._received[key] += len(chunk)
                self._progress += len(chunk)
                if self._received[key] > self._max_bytes:
                    raise _too_large(self._snapshot, self._max_bytes)
                output.write(chunk)

            checksum = self._source.read(part, write)
        if expected not in (None, self._received[key]):
            raise unreadable(part.url, f"{self._received[key]} bytes came, not {expected}")
        if checksum and part.span:
            self._unchecked[file] = checksum
        elif checksum:
            self._verify(file, checksum)

    def _verify(self, file: File, checksum: Checksum) -> None:
        hasher = _HASHERS[checksum.algorithm]()
        with open(self._staging / file.path, "rb") as written:
            while chunk := written.read(CHUNK_BYTES):
                self._raise_if_cancelled()
                hasher.update(chunk)
        if hasher.digest() != checksum.digest:
            raise unreadable(self._snapshot.url_of(file), f"its {checksum.algorithm} checksum does not match")

    def _inflate(self, file: File, room: int) -> int:
        """Undo the compression for storage, and return how much of `room` is left."""
        path, inflated = self._staging / file.path, self._staging / f".inflated-{uuid.uuid4().hex}"
        if _starts_as_gzip(path):
            try:
                with gzip.open(path) as source, inflated.open("wb") as target:
                    while chunk := source.read(CHUNK_BYTES):
                        self._raise_if_cancelled()
                        if target.tell() + len(chunk) > room:
                            raise _too_large(self._snapshot, self._max_bytes)
                        target.write(chunk)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise BadRequest(f"{self._snapshot.url_of(file)} is not valid gzip: {error}") from None
            # Some uploads give a .gz file this encoding without compressing it again.
            if _starts_as_gzip(inflated) or path.suffix not in (".gz", ".tgz"):
                inflated.replace(path)
            inflated.unlink(missing_ok=True)
        return room - path.stat().st_size

    def _raise_if_cancelled(self) -> None:
        if self._cancelled.is_set() or self._failed.is_set():
            raise Error(f"the download of {self._shown} was cancelled")


def _take(waiting: deque[Part]) -> Part | None:
    with contextlib.suppress(IndexError):
        return waiting.popleft()
    return None


def _starts_as_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == _GZIP_MAGIC
