"""Unpacks tar and zip files, wherever they were made, without trusting them."""

import bz2
import contextlib
import errno
import gzip
import io
import lzma
import os
import posixpath
import re
import stat
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Self

from mms.core.errors import BadRequest, Conflict, TooLarge
from mms.loading.hints import ARCHIVE_SUFFIXES, hint_for

_CHUNK = 2**20
_MAX_PATH = 4096
_MAX_LEVELS = 100
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_KERAS_ENTRIES = {"config.json", "metadata.json", "model.weights.h5"}
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_CORRUPTION_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)
# An archive's content causes these failures. The others, such as a full disk, are the host's.
_CONTENT_ERRNOS = {None, errno.EINVAL, errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTDIR, errno.EISDIR}
_ABSOLUTE = re.compile(r"/|[A-Za-z]:[/\\]")


def unpack(
    archive: Path, destination: Path, *, max_bytes: int, max_entries: int, cancelled: threading.Event
) -> None:
    """Unpack into a new or empty folder, which the caller removes after a failure. This blocks.

    Raises BadRequest or TooLarge for the archive's faults, OSError for the host's, and Conflict if cancelled.
    """
    head = _head(archive)
    if head.startswith(_HDF5_MAGIC):
        raise BadRequest(hint_for(archive.name, ".h5"))
    if not _is_archive(head):
        hint = "" if archive.name.lower().endswith(ARCHIVE_SUFFIXES) else hint_for(archive.name)
        hint = hint or "expected a folder, or a tar or zip file"
        raise BadRequest(f"{archive.name} is {'not an archive' if head else 'empty'}: {hint}")
    destination.mkdir(parents=True, exist_ok=True)
    writer = _Writer(destination, max_bytes, max_entries, cancelled)
    try:
        (_unpack_zip if head.startswith(_ZIP_MAGIC) else _unpack_tar)(archive, writer)
        writer.finish()
    except (*_CORRUPTION_ERRORS, NotImplementedError, RecursionError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _CONTENT_ERRNOS:
            raise
        place = f" at the entry {writer.entry!r:.200}" if writer.entry else ""
        cause = getattr(error, "strerror", None) or str(error) or "it ends early"
        raise BadRequest(f"{archive.name} is truncated or corrupt{place}: {cause}") from None


def unpacked_size(archive: Path, max_bytes: int) -> int:
    """What the entries claim, up to just past the limit. `unpack` explains an archive that cannot be read."""
    total = 0
    with contextlib.suppress(*_CORRUPTION_ERRORS, OSError, NotImplementedError):
        if _head(archive).startswith(_ZIP_MAGIC):
            with zipfile.ZipFile(archive) as zipped:
                return sum(each.file_size for each in zipped.infolist())
        with _decompressed(archive) as source, tarfile.open(fileobj=source, mode="r|") as tar:
            for entry in tar:
                if (total := total + entry.size) > max_bytes:
                    break
    return total


def _head(file: Path) -> bytes:
    if file.exists() and not file.is_file():  # Opening a pipe would block.
        raise BadRequest(f"{file.name} is not a regular file")
    with file.open("rb") as stream:
        return stream.read(tarfile.BLOCKSIZE)


def _is_archive(head: bytes) -> bool:
    with contextlib.suppress(tarfile.HeaderError):
        return bool(tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape"))
    return head.startswith((*_ZIP_MAGIC, *_DECOMPRESSORS))


class _Writer:
    """Creates the entries. Symbolic links come last, so nothing is ever written through one."""

    def __init__(self, root: Path, max_bytes: int, max_entries: int, cancelled: threading.Event) -> None:
        self._root, self._max_bytes, self._max_entries = root, max_bytes, max_entries
        self._cancelled = cancelled
        self._links: dict[Path, tuple[str, str]] = {}
        self._folders = {root}
        self.entry = ""
        self.entries = self.written = 0

    def check(self) -> None:
        if self._cancelled.is_set():
            raise Conflict("Unpacking was cancelled.")
        if self.written > self._max_bytes:
            limit = f"{self._max_bytes / 2**20:g} MiB"
            raise TooLarge(f"the archive unpacks to more than {limit}, the limit set by --max-archive-mb")
        if max(self.entries, len(self._folders) - 1) > self._max_entries:
            raise TooLarge(
                f"the archive has more than {self._max_entries} entries,"
                " the limit set by --max-archive-entries"
            )

    def refusal(self, reason: str) -> BadRequest:
        return BadRequest(f"the archive's entry {self.entry!r:.200} {reason}")

    def begin(self, name: str) -> Path | None:
        """Count an entry and make its folder. The top folder and macOS's metadata have no path."""
        self.entry = name
        self.entries += 1
        self.check()
        parts = self._inside(name, "would land") if name.strip("/") else []
        if not parts or "__MACOSX" in parts or parts[-1].startswith("._"):
            return None
        path = self._root.joinpath(*parts)
        self.folder(path.parent)
        return path

    def folder(self, path: Path) -> None:
        if path not in self._folders:
            self.folder(path.parent)
            path.mkdir(exist_ok=True)
            self._folders.add(path)

    def file(self, path: Path | None, source: IO[bytes], mode: int) -> None:
        """Of the permissions only the execute bit is kept, so that the server can read and remove it."""
        if path:
            self._remove_earlier(path)
        with open(path or os.devnull, "wb") as target:
            while chunk := source.read(_CHUNK):
                self.written += len(chunk)
                self.check()
                target.write(chunk)
        if path and mode & stat.S_IXUSR:
            path.chmod(path.stat().st_mode | stat.S_IXUSR)

    def hard_link(self, path: Path, target: str) -> None:
        original = self._root.joinpath(*self._inside(target, "points"))
        if original == path:  # This is how tar stores a file that it was given twice.
            return
        self._remove_earlier(path)
        if original in self._links:
            self.symbolic_link(path, self._links[original][1])
        elif original.is_file():
            os.link(original, path)
        else:
            raise self.refusal(f"is a link to {target!r:.200}, which is not a file in the archive")

    def symbolic_link(self, path: Path, target: str) -> None:
        # Once normalised, a link climbs only through real folders, so no chain of links leads out.
        beside = posixpath.join(path.parent.relative_to(self._root), target)
        original = self._root.joinpath(*self._inside(beside, "points"))
        self._remove_earlier(path)
        self._links[path] = self.entry, os.path.relpath(original, path.parent)

    def finish(self) -> None:
        for path, (entry, target) in self._links.items():
            self.entry = entry
            self.check()
            path.symlink_to(target)

    def _remove_earlier(self, path: Path) -> None:
        """The last entry of a name wins."""
        self._links.pop(path, None)
        if path in self._folders:
            raise self.refusal("has the name of a folder")
        path.unlink(missing_ok=True)

    def _inside(self, name: str, verb: str) -> list[str]:
        parts = [part for part in posixpath.normpath(name).split("/") if part != "."]
        if _ABSOLUTE.match(name) or ".." in parts:
            raise self.refusal(f"{verb} outside the model's folder")
        if len(parts) > _MAX_LEVELS:
            raise self.refusal(f"is more than {_MAX_LEVELS} folders deep")
        return parts


class _StrictHeader(tarfile.TarInfo):
    """On its own, tarfile takes a missing or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # This is the proper end, but its class is private.
                raise
            raise tarfile.ReadError(f"no valid tar header ({error})") from None


class _BoundedStream(io.RawIOBase):
    """Bounds the headers and padding of a tar stream, which tarfile would hold in memory at any size."""

    def __init__(self, source: IO[bytes], writer: _Writer) -> None:
        self._source, self._writer = source, writer
        self._count = 0

    def read(self, size: int = -1) -> bytes:
        self._writer.check()
        chunk = self._source.read(size)
        self._count += len(chunk)
        if self._count > self._writer.written + self._writer.entries * _MAX_PATH + 16 * _CHUNK:
            raise tarfile.ReadError("its headers or padding are far too large")
        return chunk


def _decompressed(archive: Path) -> Any:
    """tarfile's own reader of gzip raises TypeError for a header that is cut short."""
    head = _head(archive)
    opener = next((each for magic, each in _DECOMPRESSORS.items() if head.startswith(magic)), io.FileIO)
    return opener(archive)


def _unpack_tar(archive: Path, writer: _Writer) -> None:
    with _decompressed(archive) as source:
        stream = _BoundedStream(source, writer)
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader, bufsize=2**16) as tar:
            for member in tar:
                path = writer.begin(member.name)
                if member.isreg() and (content := tar.extractfile(member)):
                    writer.file(path, content, member.mode)
                elif not (member.isdir() or member.issym() or member.islnk()):
                    raise writer.refusal("is a device, a pipe or another special file")
                elif path and member.isdir():
                    writer.folder(path)
                elif path:
                    (writer.symbolic_link if member.issym() else writer.hard_link)(path, member.linkname)
        while stream.read(_CHUNK):  # The checksum is at the very end.
            pass


def _unpack_zip(archive: Path, writer: _Writer) -> None:
    with zipfile.ZipFile(archive) as zipped:
        if set(zipped.namelist()) >= _KERAS_ENTRIES and not any("/" in each for each in zipped.namelist()):
            raise BadRequest(hint_for(archive.name, ".keras"))
        for member in zipped.infolist():
            name, mode = _zip_name(member), member.external_attr >> 16
            path = writer.begin(name)
            if name.endswith("/") or stat.S_ISDIR(mode):
                if path:
                    writer.folder(path)
                continue
            if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
                raise writer.refusal("is a device")
            if member.flag_bits & 0x1:
                raise writer.refusal("is encrypted")
            # zipfile inflates the other methods without a bound on memory.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise writer.refusal("is not compressed with Deflate; pack it again, as zip or tar.gz")
            with zipped.open(member) as content:
                if path and stat.S_ISLNK(mode):
                    writer.symbolic_link(path, os.fsdecode(content.read(_MAX_PATH)))
                else:
                    writer.file(path, content, mode)


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & 0x800:  # macOS and Linux write UTF-8 without saying so.
        with contextlib.suppress(UnicodeError):
            return name.encode("cp437").decode()
    return name
