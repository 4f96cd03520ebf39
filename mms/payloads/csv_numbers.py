"""The quick reader of CSV that holds only numbers.

It gives up on any doubt. The general reader, in `csv_text`, defines the behaviour and the messages.
"""

import re
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import simdjson

from mms.core.signature import Tensor
from mms.payloads import csv_fields
from mms.payloads.lines import join_lines, line_blocks

_FLOATS = {"float32", "float64"}
_DTYPES = _FLOATS | {"int8", "uint8", "int16", "int32", "int64", "uint32", "uint64"}  # JSON has these.
_FIELD = re.compile(r"[^;\t|\r\n]+")
# simdjson refuses NaN and infinity, so these stand in for them. A digit in front makes either overflow.
_NAN, _INFINITY = 1.25e308, 1.5e308
_STAND_INS = {
    **dict.fromkeys((b"nan", b"NaN", b"NAN"), b"%r " % _NAN),
    **dict.fromkeys((b"Infinity", b"inf", b"Inf", b"INF"), b"%r " % _INFINITY),
}
_LETTERS = bytes(set(b"".join(_STAND_INS)))


def read(text: str, start: int, delimiter: str, groups: list[tuple[str, list[int]]]) -> list[Tensor] | None:
    """A matrix for each group, which is a dtype and the columns to take. A lone group may leave them out."""
    if delimiter not in ",;\t|" or not _DTYPES.issuperset(dtype for dtype, _ in groups):
        return None
    try:
        parts = list(zip(*_read_blocks(text, start, delimiter, groups), strict=True))
    except (ValueError, TypeError, OverflowError, RuntimeError):  # simdjson and the checks raise these.
        return None
    return [each[0] if len(each) == 1 else np.concatenate(each) for each in parts] or None


def _read_blocks(
    text: str, start: int, delimiter: str, groups: list[tuple[str, list[int]]]
) -> Iterator[list[Tensor]]:
    separator, mark = delimiter.encode(), _decimal_mark(text, start, delimiter)
    in_fields = (b"0123456789+-eE \t\r" + mark).replace(separator, b"")
    to_json = bytes.maketrans(mark + separator + b"\n", b".,,")
    width = sum(len(columns) for _, columns in groups)
    parser = simdjson.Parser()
    for block in line_blocks(text, start):
        skeleton = block.translate(None, in_fields) + b"\n"
        outline = skeleton.translate(None, _LETTERS)
        width = width or outline.index(b"\n") + 1
        count = len(outline) // width
        if outline != (separator * (width - 1) + b"\n") * count:
            raise ValueError("not rows of numbers")
        numbers = b"[%b]" % (join_lines(block) if delimiter == "," else block.translate(to_json))
        words = 0
        _check_exponents(numbers)
        if len(outline) < len(skeleton):
            for word in filter(skeleton.__contains__, _STAND_INS):
                pieces = numbers.split(word)
                numbers, words = _STAND_INS[word].join(pieces), words + len(pieces) - 1
        yield _to_matrices(cast(simdjson.Array, parser.parse(numbers)), (count, width), words, groups)


def _to_matrices(
    numbers: simdjson.Array, shape: tuple[int, int], words: int, groups: list[tuple[str, list[int]]]
) -> list[Tensor]:
    if len(groups) == 1:
        dtype = groups[0][0]
        flat = _floats(numbers, words) if dtype in _FLOATS else _integers(numbers, dtype)
        return [_cast(flat, dtype).reshape(shape)]
    floats = _floats(numbers, words).reshape(shape)
    # A float64 cannot hold every integer, and does not show whether the text had a fraction.
    exact: list[Any] = [] if _FLOATS.issuperset(dtype for dtype, _ in groups) else numbers.as_list()
    matrices = []
    for dtype, columns in groups:
        if dtype in _FLOATS:
            matrix = floats[:, columns]
        else:
            values = [exact[column :: shape[1]] for column in columns]
            if any(set(map(type, each)) != {int} or (dtype[0] == "u" and min(each) < 0) for each in values):
                raise ValueError("not integers")
            matrix = np.array(values, np.uint64 if dtype == "uint64" else np.int64).T
        matrices.append(_cast(matrix, dtype))
    return matrices


def _floats(numbers: simdjson.Array, words: int) -> Tensor:
    floats = np.frombuffer(numbers.as_buffer(of_type="d"), np.float64)
    if not words:
        return floats
    nan, infinite = floats == _NAN, np.abs(floats) == _INFINITY
    if np.count_nonzero(nan | infinite) != words or (floats == -_NAN).any():
        raise ValueError("a number may be taken for a word")
    floats = floats.copy()
    floats[nan] = np.nan
    floats[infinite] *= np.inf
    return floats


def _integers(numbers: simdjson.Array, dtype: str) -> Tensor:
    if dtype == "uint64":
        return np.frombuffer(numbers.as_buffer(of_type="u"), np.uint64)
    return np.frombuffer(numbers.as_buffer(of_type="i"), np.int64)


def _cast(numbers: Tensor, dtype: str) -> Tensor:
    with np.errstate(over="ignore", under="ignore"):
        result = numbers.astype(dtype, order="C")
    if not np.array_equal(
        *((np.isinf(result), np.isinf(numbers)) if dtype in _FLOATS else (result, numbers))
    ):
        raise ValueError("out of range")
    return result


def _decimal_mark(text: str, start: int, delimiter: str) -> bytes:
    if delimiter == "," or text.find(",", start) < 0:
        return b"."
    if not csv_fields.has_decimal_commas(match[0] for match in _FIELD.finditer(text, start)):
        raise ValueError("the commas may separate thousands")
    return b","


def _check_exponents(numbers: bytes) -> None:
    """JSON allows an exponent of any length, and CSV does not."""
    if b"e" not in numbers and b"E" not in numbers:
        return
    codes = np.frombuffer(numbers, np.uint8)
    places = np.flatnonzero(codes | 0x20 == ord("e")) + 1
    for _ in range(4):
        places += 1
        places = places[codes.take(places, mode="clip") - np.uint8(ord("0")) < 10]
    if places.size:
        raise ValueError("a long exponent")
