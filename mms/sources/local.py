"""The source for paths on this host. Links are followed."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from mms.sources.snapshots import MAX_FILES, File, Snapshot, changed, is_hidden, too_many_files
from mms.sources.source import CHUNK_BYTES, Part, Write, unreadable

READS_SPANS = False
SCAN_S = None
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def path_of(url: str) -> str:
    return url.removeprefix("file://")


def require_folder(url: str) -> str:
    if not os.path.isdir(path := path_of(url)):
        raise unreadable(url, "there is no such folder")
    return path


def children(url: str) -> Iterator[str]:
    with _reading(url), os.scandir(path_of(url)) as found:
        for each in found:
            with contextlib.suppress(OSError):  # It may be a link to itself.
                if each.is_dir():
                    yield f"{each.name}/"
                elif each.is_file():
                    yield each.name


def scan(url: str, allowed: Sequence[str] | None) -> Snapshot | None:
    path = path_of(url)
    with _reading(url):
        if not (status := _status(path)):
            return None
        if stat.S_ISDIR(status.st_mode):
            return Snapshot.of_folder(url, _walk(path))
    if not stat.S_ISREG(status.st_mode):
        raise unreadable(url, "it is neither a file nor a folder")
    return Snapshot(url, (_file(os.path.basename(path), status),), is_file=True)


def read(part: Part, write: Write) -> None:
    for chunk in _chunks(part):  # A failure to write must not be blamed on the source.
        write(chunk)


def _chunks(part: Part) -> Iterator[bytes]:
    with _reading(part.url):
        try:
            with open(path_of(part.url), "rb", buffering=0) as file:
                while chunk := file.read(min(CHUNK_BYTES, (part.file.size or 0) + 1)):
                    yield chunk
                    if file.tell() > (part.file.size or 0):
                        break
                if _file(part.file.path, os.fstat(file.fileno())) != part.file:
                    raise changed(part.url)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise changed(part.url) from None


def _walk(top: str) -> Iterator[File]:
    """A link to a folder above itself is left out: it would loop, or take in the neighbours."""
    waiting = [(os.path.realpath(top), "", tuple[str, ...]())]
    left = MAX_FILES
    while waiting:
        folder, prefix, above = waiting.pop()
        above = (*above, folder)
        try:
            names = os.listdir(folder)
        except FileNotFoundError:  # It was removed during the walk.
            continue
        if (left := left - len(names)) < 0:
            raise too_many_files(top)
        for name in names:
            if is_hidden(name) or not (status := _status(path := os.path.join(folder, name))):
                continue
            if stat.S_ISREG(status.st_mode):
                yield _file(prefix + name, status)
            elif stat.S_ISDIR(status.st_mode):
                if os.path.islink(path):
                    path = os.path.realpath(path)
                    if any(Path(each).is_relative_to(path) for each in above):
                        continue
                waiting.append((path, f"{prefix}{name}/", above))


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise


def stamp_of(status: os.stat_result) -> str:
    """Reproducible builds give every file one modification time, so that alone misses a change."""
    return f"{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def _file(path: str, status: os.stat_result) -> File:
    return File(path, status.st_size, stamp_of(status), bool(status.st_mode & stat.S_IXUSR))


@contextlib.contextmanager
def _reading(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise unreadable(url, error) from error
