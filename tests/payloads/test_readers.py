"""The quick and the general readers of CSV and JSON lines."""

import contextlib
import random
import tracemalloc
from itertools import starmap

import numpy as np
import pytest

from mms.core.errors import Error
from mms.core.signature import Batch, TensorSpec
from mms.payloads import csv_numbers, csv_text, json_lines, json_text, table, text
from mms.payloads import instances as blocks
from mms.payloads.call import Document, Target
from mms.payloads.media import CSV, JSON_LINES
from mms.tensors.json_parsing import parse
from mms.tensors.json_predict import decode_inputs
from tests.payloads.bodies import random_case
from tests.payloads.test_formats import ANY, TEXT, decode, instances

MIXED = {"a": TensorSpec("float32", (-1,)), "b": TensorSpec("int64", (-1,))}
ROWS = [[1.5, 2], [3, 4]]


def outcome(body, content_type, signature):
    try:
        call = table.decode(body, content_type, Target("predict", lambda: signature))
        tensors = decode_inputs(parse(call.body), signature) if isinstance(call, Document) else call.tensors
    except Error as error:
        return error.status, error.message
    return {name: (each.dtype, each.shape, repr(each.tolist())) for name, each in tensors.items()}


@pytest.mark.parametrize("block_size", [4, text.BLOCK_SIZE])
def test_the_quick_readers_agree_with_the_general_ones(monkeypatch, block_size):
    rng = random.Random(block_size)
    cases = [random_case(rng) for _ in range(2000)]
    with monkeypatch.context() as patch:
        for reader in (csv_numbers, json_lines):
            patch.setattr(reader, "read", lambda *_: None)
        patch.setattr(json_lines, "read_list", lambda *_: None)
        expected = [outcome(*case) for case in cases]
    monkeypatch.setattr(text, "BLOCK_SIZE", block_size)
    monkeypatch.setattr(json_text, "_QUICK_FROM_LENGTH", 0)
    for case, wanted in zip(cases, expected, strict=True):
        assert outcome(*case) == wanted, case


def test_the_size_of_blocks_changes_no_tensor_and_no_status(monkeypatch):
    """Of several faults in one body, another may be the one that is named."""

    def outcomes():
        return [each[0] if type(each) is tuple else each for each in starmap(outcome, cases)]

    rng = random.Random(1)
    cases = [random_case(rng) for _ in range(1000)]
    expected = outcomes()
    monkeypatch.setattr(json_text, "BLOCK_SIZE", 4)
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 2)
    assert outcomes() == expected


@pytest.mark.parametrize(
    ("body", "content_type", "inputs", "expected"),
    [
        ('\ufeff"p","q"\r\n1.5, 2\r\n\r\n3, 4\r\n\r\n', CSV, ANY, ROWS),
        ("sep=;\np;q\n1,5;2\n3;4", CSV, ANY, ROWS),
        ("1.5e+00\t2\r3\t4", CSV, ANY, ROWS),
        ("nan\n-inf\nInfinity", CSV, ANY, [np.nan, -np.inf, np.inf]),
        ("18446744073709551615", CSV, {"x": TensorSpec("uint64", None)}, [2**64 - 1]),
        ("b,a\n9007199254740993,1.5", CSV, MIXED, [{"a": 1.5, "b": 2**53 + 1}]),
        ("[1.5, 2]\r\n\r\n[3, 4]\r\n", JSON_LINES, ANY, ROWS),
        ("[1.5, 2]\n", JSON_LINES, ANY, ROWS[:1]),
        ("1\nNaN", JSON_LINES, ANY, [1, np.nan]),
        ('{"x": [1.5, 2]}\n{"x": [3, 4]}', JSON_LINES, ANY, ROWS),
        ('{"instances": [1, 2]}\n{"instances": [3]}\n', JSON_LINES, ANY, [1, 2, 3]),
    ],
)
def test_common_files_need_no_general_reader(monkeypatch, body, content_type, inputs, expected):
    monkeypatch.setattr(json_text, "_QUICK_FROM_LENGTH", 0)
    for module in (csv_text, json_text):
        monkeypatch.delattr(module, "from_blocks")
    np.testing.assert_equal(instances(body, content_type, inputs), expected)


@pytest.mark.parametrize(
    ("header", "line", "content_type", "inputs"),
    [
        ("", "1\n", CSV, ANY),
        ("", '"1"\n', CSV, ANY),
        ("", "word\n", CSV, TEXT),
        ("a,b\n", "1,2\n", CSV, MIXED),
        ("", "1\n", JSON_LINES, ANY),
        ("", "1 ", JSON_LINES, ANY),
        ("", '{"x":1}\n', JSON_LINES, ANY),
        ("", '{"instances":[1]}\n', JSON_LINES, ANY),
    ],
)
def test_memory_is_bounded_by_the_body(monkeypatch, header, line, content_type, inputs):
    use_small_blocks(monkeypatch)
    decode(header + line * 200, content_type, inputs)
    body = (header + line * (20_000 // len(line))).encode()
    with traced_memory() as peak:
        assert isinstance(decode(body, content_type, inputs), Batch)
        assert peak() < 20 * len(body)


@pytest.mark.parametrize(
    ("last", "content_type"), [("x", CSV), ("1,2", CSV), ('"x"', JSON_LINES), ("[1]", JSON_LINES)]
)
def test_memory_is_bounded_when_the_last_row_is_bad(monkeypatch, last, content_type):
    use_small_blocks(monkeypatch)
    decode("1\n" * 200, content_type, ANY)
    body = ("1\n" * 10_000 + last).encode()
    with traced_memory() as peak:
        with pytest.raises(Error):
            decode(body, content_type, ANY)
        assert peak() < 20 * len(body)


def use_small_blocks(monkeypatch):
    """A small body then has many blocks."""
    monkeypatch.setattr(text, "BLOCK_SIZE", 512)
    monkeypatch.setattr(json_text, "BLOCK_SIZE", 512)
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 256)


@contextlib.contextmanager
def traced_memory():
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
