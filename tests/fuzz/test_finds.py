"""Inputs that once crashed, stalled or misled a parser."""

import numpy as np
import pytest

from mms.core.errors import BadRequest, UnsupportedMediaType
from mms.payloads import arrays
from mms.payloads.media import CSV, JSON, parse_media_type, reply_type
from tests.payloads.test_formats import ANY, BYTE, F3, TEXT, instances


@pytest.mark.parametrize(
    "parameters",
    [
        "a*=x;a*0=y",
        "a*=idna''%ff",
        "a*=a%00''x",
        pytest.param("a*" + "1" * 5000 + "=x", id="long-number"),
        pytest.param('a="' + ";" * 1_000_000, id="quadratic"),  # would pass the suite's timeout
    ],
)
def test_odd_parameters_are_ignored(parameters):
    assert reply_type(f"{CSV};{parameters}") == CSV
    assert instances("1,2", f"{CSV};{parameters}", ANY) == [[1, 2]]


def test_parameters_may_be_quoted_and_spaced():
    parsed = parse_media_type(r'Text/CSV ; A = "x;b=\"y\"" ;flag; c=d=e ;f=""')
    assert (parsed.name, parsed.parameters) == (CSV, {"a": 'x;b="y"', "c": "d=e", "f": ""})


@pytest.mark.parametrize("content_type", [CSV, JSON])
def test_a_charset_that_gives_lone_surrogates_is_refused(content_type):
    with pytest.raises(UnsupportedMediaType, match="utf-7"):
        instances('"+2AA-"', f"{content_type}; charset=utf-7", TEXT)


def test_a_repeated_key_cannot_swallow_later_lines():
    with pytest.raises(BadRequest, match=r"line 1.*joined"):
        instances('{"instances":[1],"instances":[2]}\n{"instances":[3]}', JSON, ANY)


@pytest.mark.parametrize("body", ["0,1,2\n1.5,2.0,3.0", "0;1;2\r\n1,5;2;3"])
def test_pandas_default_header_needs_the_header_parameter(body):
    with pytest.raises(BadRequest, match=r"line 1.*header=present.*header=absent"):
        instances(body, CSV, F3)
    assert instances(body, f"{CSV}; header=present", F3) == [[1.5, 2, 3]]
    assert instances(body, f"{CSV}; header=absent", F3) == [[0, 1, 2], [1.5, 2, 3]]


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        ("0,1,2", F3, [[0, 1, 2]]),
        ("0,1\n3,4", BYTE, [[0, 1], [3, 4]]),
        ("0.0,1.0\n2.5,3", ANY, [[0, 1], [2.5, 3]]),
        ("0\n1.5", ANY, [0, 1.5]),
        ("0,1\na.b,c", TEXT, [["0", "1"], ["a.b", "c"]]),
    ],
)
def test_other_rows_that_count_from_zero_are_data(body, inputs, expected):
    assert instances(body, CSV, inputs) == expected


@pytest.mark.parametrize("dtype", ["<U1", ">U1"])
def test_an_array_of_text_must_be_unicode(dtype):
    file = arrays.write(np.array(["é"], dtype))
    assert arrays.read(file).tolist() == ["é"]
    with pytest.raises(BadRequest, match="not in Unicode"):
        arrays.read(file[:-4] + b"\x5d" * 4)
