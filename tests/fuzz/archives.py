"""Targets for the archive reader. Whatever it is given, it stays inside its folder and its limits."""

import contextlib
import io
import os
import stat
import tarfile
import tempfile
import threading
import warnings
import zipfile
from pathlib import Path

from mms.core.errors import BadRequest, TooLarge
from mms.loading import archives

_MAX_BYTES = 2**16
_TAR_TYPES = {"f": tarfile.REGTYPE, "d": tarfile.DIRTYPE, "s": tarfile.SYMTYPE, "h": tarfile.LNKTYPE}
_ZIP_TYPES = {"f": stat.S_IFREG, "d": stat.S_IFDIR, "s": stat.S_IFLNK, "h": stat.S_IFREG}


def archive(data):
    """A tar header's checksum is mended first, or hardly any change to one would be read."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    _unpack(b"".join(map(_with_checksum, blocks)))


def entries(data):
    """Each line is an entry of a valid tar and a valid zip: its type, its name, and its content or target."""
    for packed in packed_entries(data):
        _unpack(packed)


def packed_entries(data):
    as_tar, as_zip = io.BytesIO(), io.BytesIO()
    with (
        tarfile.open(fileobj=as_tar, mode="w") as tar,
        zipfile.ZipFile(as_zip, "w") as zipped,
        warnings.catch_warnings(action="ignore"),  # zipfile warns of repeated names.
    ):
        for line in data.split(b"\n")[:20]:
            kind, name, content = (*os.fsdecode(line).split(" ", 2), "", "")[:3]
            if kind not in _TAR_TYPES:
                continue
            member, raw = tarfile.TarInfo(name), os.fsencode(content)
            member.type = _TAR_TYPES[kind]
            member.size, member.linkname = (len(raw), "") if kind == "f" else (0, content)
            tar.addfile(member, io.BytesIO(raw))
            info = zipfile.ZipInfo(os.fsencode(name).decode(errors="replace"))
            info.external_attr = _ZIP_TYPES[kind] << 16
            zipped.writestr(info, raw, zipfile.ZIP_DEFLATED if len(raw) % 2 else zipfile.ZIP_STORED)
    return as_tar.getvalue().rstrip(b"\0") + bytes(1536), as_zip.getvalue()


def _with_checksum(block):
    if len(block) < 512 or block[257:262] != b"ustar":
        return block
    return b"%b%06o\0 %b" % (block[:148], sum(block[:148] + b" " * 8 + block[156:]), block[156:])


def _unpack(data):
    with tempfile.TemporaryDirectory() as temporary:
        top = Path(temporary).resolve()
        (file := top / "model.tar").write_bytes(data)
        inside = top / "inside"
        archives.unpacked_size(file, _MAX_BYTES)
        with contextlib.suppress(BadRequest, TooLarge):
            archives.unpack(file, inside, max_bytes=_MAX_BYTES, max_entries=50, cancelled=threading.Event())
        assert set(top.iterdir()) <= {file, inside}
        assert file.read_bytes() == data
        sizes = {}
        for folder, folders, files in os.walk(inside):
            for path in (os.path.join(folder, each) for each in folders + files):
                assert Path(os.path.realpath(path)).is_relative_to(inside), path
                if stat.S_ISREG((status := os.lstat(path)).st_mode):
                    sizes[status.st_ino] = status.st_size
        assert sum(sizes.values()) <= _MAX_BYTES
