import itertools
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mms.core.errors import BadRequest, Error, Forbidden
from mms.core.text import decode_lines
from mms.jobs import inputs
from mms.jobs.files import Files
from mms.jobs.spec import Source
from mms.jobs.waiting import Waiter
from mms.settings.server import Settings
from tests.support.packing import write_files


@pytest.fixture
def files(tmp_path):
    return Files(Settings(model_root=(str(tmp_path),)))


def json_lines(path, files, max_bytes):
    return inputs.json_lines(path, files.read(path, Waiter("job", 30, threading.Event())), max_bytes)


def test_lines_as_people_save_them(files, tmp_path):
    (file := tmp_path / "a").write_bytes(
        b'\xef\xbb\xbf{"a": 1}\r\n\r\n \n"\xe2\x80\xa8"\n123456789012345678901234'
    )
    assert list(json_lines(str(file), files, 99)) == [
        '{"a": 1}',
        '"\u2028"',
        "123456789012345678901234",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_joined_files_with_byte_order_marks(files, tmp_path, encoding):
    # In UTF-16, one byte of the first letter is that of a line feed. The lines cross the reader's blocks.
    lines = ['"\u010a café"', f'"{"é" * 100_000}"']
    (file := tmp_path / "a").write_bytes(("\ufeff" + "\r\n".join(lines) + "\n").encode(encoding) * 2)
    assert list(json_lines(str(file), files, 10**6)) == lines * 2


@pytest.mark.parametrize("lines_before", [2, 50_000])
def test_another_encoding_is_named_with_its_line(files, tmp_path, lines_before):
    (file := tmp_path / "a").write_bytes(("10\n" * lines_before + '"café"').encode("cp1252"))
    with pytest.raises(BadRequest, match=f"{file} is not valid UTF-8, in line {lines_before + 1}\\."):
        list(json_lines(str(file), files, 99))


@pytest.mark.parametrize("line", [b"{oops", b"1, 2", b"1" * 200])
def test_a_bad_line_is_named(files, tmp_path, line):
    (file := tmp_path / "a").write_bytes(b"1\n\n" + line + b"\n")
    with pytest.raises(BadRequest, match=f"{file}, line 3"):
        list(json_lines(str(file), files, 99))


def test_a_line_with_no_end_is_not_read_to_the_end():
    assert next(decode_lines(itertools.repeat(b"1" * 60), "The file", 99)) == "1" * 120


def test_an_object_is_read_by_ranges_of_one_version(bucket, monkeypatch):
    monkeypatch.setattr("mms.jobs.files._RANGE_BYTES", 5)
    files, url = Files(Settings()), f"s3://{bucket.name}/a"
    bucket.put({"a": '1\n"café"\n3'.encode("utf-16")})
    assert list(json_lines(url, files, 99)) == ["1", '"café"', "3"]
    next(lines := json_lines(url, files, 99))
    bucket.put({"a": "4\n5\n6\n7\n8\n9".encode("utf-16")})
    with pytest.raises(Error, match=f"cannot read {url}"):
        list(lines)


@given(st.lists(st.integers()), st.integers(1, 9))
def test_batches_keep_every_item_in_order(items, size):
    batches = list(inputs.batches(map(str, items), size, 10_000))
    assert [each.number for each in batches] == list(range(1, len(batches) + 1))
    assert [json.loads(each.items) for each in batches] == [
        items[at : at + size] for at in range(0, len(items), size)
    ]


def test_globs_apply_to_whole_paths(files, tmp_path):
    write_files(tmp_path, dict.fromkeys(["a.png", "deep/b.png", "old/c.png", "d.txt", ".e.png"], ""))
    source = Source("file_path_lister", 1, [str(tmp_path)], ["*.png"], ["*/old/*"])
    assert sorted(inputs.matching_files(source, files)) == [f"{tmp_path}/a.png", f"{tmp_path}/deep/b.png"]


def test_locations_are_held_to_the_roots(tmp_path):
    write_files(tmp_path, {"root/a": "1", "outside": "2"})
    (tmp_path / "root/link").symlink_to(tmp_path / "outside")
    files = Files(Settings(model_root=(f"{tmp_path}/root",), allow_url=("s3://bucket/in",)))
    for location in (f"{tmp_path}/root/../outside", f"{tmp_path}/root/link", "s3://bucket/other"):
        with pytest.raises(Forbidden):
            files.check(location)
    with pytest.raises(Forbidden):
        list(files.find(f"{tmp_path}/root"))
