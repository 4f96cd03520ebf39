import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mms.core.errors import BadRequest, Forbidden
from mms.jobs import inputs
from mms.jobs.files import Files
from mms.jobs.spec import Source
from mms.settings.server import Settings
from tests.support.packing import write_files


@pytest.fixture
def files(tmp_path):
    return Files(Settings(model_root=(str(tmp_path),)))


def test_lines_as_people_save_them(files, tmp_path):
    (file := tmp_path / "a").write_bytes(
        b'\xef\xbb\xbf{"a": 1}\r\n\r\n \n"\xe2\x80\xa8"\n123456789012345678901234'
    )
    assert list(inputs.json_lines(str(file), files, 99)) == [
        '{"a": 1}',
        '"\u2028"',
        "123456789012345678901234",
    ]


@pytest.mark.parametrize("line", [b"{oops", b"1, 2", b'"\xff"', b"1" * 200])
def test_a_bad_line_is_named(files, tmp_path, line):
    (file := tmp_path / "a").write_bytes(b"1\n\n" + line + b"\n")
    with pytest.raises(BadRequest, match=f"{file}, line 3"):
        list(inputs.json_lines(str(file), files, 99))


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
