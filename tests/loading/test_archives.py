import errno
import gzip
import io
import os
import random
import stat
import tarfile
import tempfile
import threading
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mms.core.errors import BadRequest, Conflict, TooLarge
from mms.loading.archives import unpack, unpacked_size

FILES = {"1/saved_model.pb": random.Random(0).randbytes(3000), "code/inference.py": b"pass\n"}
KINDS = ["", "gz", "bz2", "xz", "zip"]


def pack(entries, kind="gz", mode=0o644):
    """An entry is bytes, or for tar a type and a link's target."""
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, content in entries.items():
                zipped.writestr(name, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode=f"w:{kind}") as tar:
        for name, content in entries.items():
            member = tarfile.TarInfo(name)
            member.mode = mode
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def unpacked(folder, data, name="archive", **options):
    (folder / name).write_bytes(data)
    limits = {"max_bytes": 2**20, "max_entries": 100, "cancelled": threading.Event()}
    unpack(folder / name, out := folder / "out", **limits | options)
    return {str(each.relative_to(out)): each.read_bytes() for each in out.rglob("*") if each.is_file()}


@pytest.mark.parametrize("kind", KINDS)
def test_formats_are_known_by_content(tmp_path, kind):
    assert unpacked(tmp_path, pack(FILES, kind), "misnamed.h5") == FILES


@pytest.mark.parametrize("kind", ["gz", "zip"])
def test_prefixes_and_macos_litter_are_dropped(tmp_path, kind):
    entries = {f"./{name}": content for name, content in FILES.items()}
    assert unpacked(tmp_path, pack(entries | {"__MACOSX/1/x": b"x", "1/._x": b"x"}, kind)) == FILES


def test_zip_names_from_windows(tmp_path):
    entries = {"1\\": b""} | {name.replace("/", "\\"): content for name, content in FILES.items()}
    assert unpacked(tmp_path, pack(entries, "zip")) == FILES


def test_odd_permissions_do_not_lock_the_server_out(tmp_path):
    entries = {"/": (tarfile.DIRTYPE, ""), "1": (tarfile.DIRTYPE, "")} | FILES
    unpacked(tmp_path, pack(entries, mode=stat.S_ISUID))
    assert (tmp_path / "out/1").stat().st_mode & 0o700 == 0o700
    assert (tmp_path / "out/1/saved_model.pb").stat().st_mode & 0o7600 == 0o600


def test_links_inside_the_archive_work(tmp_path):
    links = {"1/soft": (tarfile.SYMTYPE, "../data"), "data": b"x", "1/hard": (tarfile.LNKTYPE, "./data")}
    assert unpacked(tmp_path, pack(links)) == dict.fromkeys(links, b"x")


@pytest.mark.parametrize(
    ("entries", "kind"),
    [
        ({"../bad": b"x"}, "gz"),
        ({"a\\..\\..\\bad": b"x"}, "zip"),
        ({"C:\\bad": b"x"}, "zip"),
        ({"bad": (tarfile.SYMTYPE, "../archive")}, "gz"),
        ({"bad": (tarfile.LNKTYPE, "../archive")}, "gz"),
        ({"bad": (tarfile.LNKTYPE, "missing")}, "gz"),
        ({"bad": (tarfile.CHRTYPE, "")}, "gz"),
        ({"bad": (tarfile.FIFOTYPE, "")}, "gz"),
        ({"bad": b"x", "bad/file": b"x"}, "gz"),
        ({"bad": (tarfile.SYMTYPE, "."), "bad/file": b"x"}, "gz"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, entries, kind):
    with pytest.raises(BadRequest, match=r"entry '.*bad"):
        unpacked(tmp_path, pack(entries, kind))
    assert sorted(os.listdir(tmp_path)) == ["archive", "out"]


def test_absolute_paths_are_refused(tmp_path):
    for entries in ({f"{tmp_path}/bad": b"x"}, {"bad": (tarfile.SYMTYPE, str(tmp_path))}):
        with pytest.raises(BadRequest, match="outside"):
            unpacked(tmp_path, pack(entries))


def test_a_chain_of_links_stays_inside(tmp_path):
    unpacked(tmp_path, pack({"a/up": (tarfile.SYMTYPE, ".."), "b": (tarfile.SYMTYPE, "a/up/..")}))
    assert (tmp_path / "out/b").resolve().is_relative_to(tmp_path / "out")


@pytest.mark.parametrize("kind", ["gz", "zip"])
def test_limits(tmp_path, kind):
    with pytest.raises(TooLarge, match="--max-archive-mb"):
        unpacked(tmp_path, pack({"zeros": bytes(2**23)}, kind))
    assert (tmp_path / "out/zeros").stat().st_size <= 2**20
    with pytest.raises(TooLarge, match="--max-archive-entries"):
        unpacked(tmp_path, pack({str(number): b"" for number in range(101)}, kind))


def test_endless_padding_is_refused(tmp_path):
    with pytest.raises(BadRequest, match="far too large"):
        unpacked(tmp_path, gzip.compress(pack(FILES, "") + bytes(20 * 2**20), 1))


@pytest.mark.parametrize("kind", KINDS)
def test_truncation_is_noticed(tmp_path, kind):
    whole = pack(FILES, kind)
    # A plain tar file is also cut exactly between two entries.
    for size in (1000, len(whole) - 4 if kind else 3584):
        with pytest.raises(BadRequest, match="truncated or corrupt"):
            unpacked(tmp_path, whole[:size])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(KINDS), st.integers(-400, 400), st.integers(1, 255))
def test_damage_is_a_400_or_harmless(kind, position, flip):
    data = bytearray(pack(FILES, kind))
    data[position] ^= flip
    with tempfile.TemporaryDirectory() as folder:
        try:
            found = unpacked(Path(folder), data)
        except BadRequest:
            return
    assert set(found.values()) <= set(FILES.values())


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (b"", "model.tar.gz", "is empty"),
        (b"<html>Access denied</html>", "model.tar.gz", "not an archive: expected"),
        (b"\x89HDF\r\n\x1a\n", "m.h5", r"load_model\('m.h5'\).export"),
        (
            pack(dict.fromkeys(["config.json", "metadata.json", "model.weights.h5"], b""), "zip"),
            "m",
            "export",
        ),
    ],
    ids=["empty", "html", "h5", "keras"],
)
def test_other_files_are_refused_with_the_cause(tmp_path, data, name, cause):
    with pytest.raises(BadRequest, match=cause):
        unpacked(tmp_path, data, name)


def test_a_full_disk_is_not_blamed_on_the_archive(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "link", full)
    with pytest.raises(OSError, match="No space"):
        unpacked(tmp_path, pack({"a": b"x", "b": (tarfile.LNKTYPE, "a")}))


def test_cancelling(tmp_path):
    (cancelled := threading.Event()).set()
    with pytest.raises(Conflict):
        unpacked(tmp_path, pack(FILES), cancelled=cancelled)
    assert not os.listdir(tmp_path / "out")


def test_a_gzip_header_that_is_cut_short_has_no_size(tmp_path):
    (file := tmp_path / "model.tar.gz").write_bytes(bytes.fromhex("1f8b08fea8ff7fffffffff"))
    assert unpacked_size(file, 1000) == 0
