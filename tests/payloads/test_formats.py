"""Each format's reading of a body, for a given signature."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mms.core.errors import BadRequest, Error
from mms.core.signature import Batch, Signature, TensorSpec
from mms.instance.runtimes.tf_serving import json_tensors
from mms.payloads import replies, table
from mms.payloads.call import Document, Target
from mms.payloads.forms import Part, parse_form
from mms.payloads.media import CSV, NPY, URL_ENCODED, reply_type

JSON = "application/json"
ANY = {"x": TensorSpec("float32", None)}
VECTOR = {"x": TensorSpec("float32", (-1,))}
F3 = {"x": TensorSpec("float32", (-1, 3))}
BYTE = {"x": TensorSpec("uint8", None)}
TEXT = {"x": TensorSpec("string", None)}
TWO = {"a": TensorSpec("float32", (-1, 1)), "b": TensorSpec("string", (-1,))}
quick = settings(max_examples=50, derandomize=True, deadline=None)


def decode(body, content_type, inputs, verb="predict"):
    body = body.encode() if isinstance(body, str) else body
    return table.decode(body, content_type, Target(verb, lambda: Signature("", inputs, {}).for_invoke()))


def instances(*arguments):
    """The call as JSON would list it. An instance is an object only if there are several inputs."""
    call = decode(*arguments)
    if isinstance(call, Document):
        return json.loads(call.body)["instances"]
    as_text = np.vectorize(bytes.decode, otypes=[object])
    columns = {
        name: (as_text(each) if each.dtype == object else each).tolist()
        for name, each in call.tensors.items()
    }
    if len(columns) == 1:
        return columns.popitem()[1]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        ("[1,2]\n[3,4]", ANY, [[1, 2], [3, 4]]),
        ("[[1,2],[3,4]]", ANY, [[1, 2], [3, 4]]),
        ("[1,2,5]", ANY, [[1, 2, 5]]),
        ("[1,2,5]", VECTOR, [[1, 2, 5]]),
        ("1,2,3", ANY, [1, 2, 3]),
        ("1\r\n\r\n2", ANY, [1, 2]),
        ('{"x":1}{"x":2}', ANY, [1, 2]),
        ('[{"x":1},{"x":2}]', ANY, [1, 2]),
        ('["a] [b"]', TEXT, [["a] [b"]]),
        ('{"instances":[1]}\n{"instances":[2,3]}', ANY, [1, 2, 3]),
        ('{"instances":[{"x":"}{"}]}', TEXT, [{"x": "}{"}]),
        ('\ufeff{"instances":[1]}', ANY, [1]),
        ("[18446744073709551615]".encode("utf-16"), {"x": TensorSpec("uint64", None)}, [[2**64 - 1]]),
    ],
)
def test_json_forms(body, inputs, expected):
    assert instances(body, JSON, inputs) == expected


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        ("1.0,2.0,5.0", F3, [[1, 2, 5]]),
        ("1.0,2.0,5.0", VECTOR, [1, 2, 5]),
        ("1\n2\n5", ANY, [1, 2, 5]),
        ('007,.5,+1,"2",-inf', ANY, [[7, 0.5, 1, 2, -np.inf]]),
        ("\ufeffa;b;c\r\n\r\n1,5;2;1,250\r\n;;\r\n", F3, [[1.5, 2, 1.25]]),
        ("a,b,c,\n1,2,3,", F3, [[1, 2, 3]]),
        ("sep=|\n1|2|3", F3, [[1, 2, 3]]),
        ("1\t2\t3\r4\t5\t6".encode("utf-16"), F3, [[1, 2, 3], [4, 5, 6]]),
        ("1.0,255", BYTE, [[1, 255]]),
        ('007\n"a,b"\n c;d \n"e\n ""f"""', TEXT, ["007", "a,b", "c;d", 'e\n "f"']),
        ("a, b,", TEXT, [["a", " b", ""]]),
        ("b,a\n007,1", TWO, [{"a": [1], "b": "007"}]),
    ],
)
def test_csv_forms(body, inputs, expected):
    assert instances(body, CSV, inputs) == expected


@pytest.mark.parametrize(
    ("body", "content_type", "inputs", "cause"),
    [
        ("1,2,3\n\n1,x,3", CSV, F3, "line 3, column 2: 'x' is not a number"),
        ("1,2,3\n1,2", CSV, F3, "line 2 has 2 fields"),
        ("1,2", CSV, F3, r"\[-1, 3\].*\[1, 2\]"),
        ("1;2;1,234", CSV, F3, "thousands"),
        ("1,5\n2,5", CSV, VECTOR, "decimal comma"),
        (",a,b\n0,1,2", CSV, F3, "index"),
        ("N/A\n1", CSV, ANY, "line 1"),
        ("256", CSV, BYTE, "range"),
        ("nan", CSV, BYTE, "whole number"),
        ('a\n"b', CSV, TEXT, "line 2.*quote"),
        ("x\nhello", CSV, TEXT, "header=present"),
        ("1,a", CSV, TWO, "header row"),
        (b"a\ncaf\xe9", CSV, TEXT, "line 2.*charset"),
        ("", JSON, ANY, "The document is empty"),
        ('{"a":{"inputs":1}}', JSON, ANY, "does not have named input: a"),
        ("[1]\n[2,]", JSON, ANY, "line 2"),
        ("1,2\n3,4", JSON, ANY, "CSV"),
        ("007", JSON, ANY, "Invalid number"),
        ('{"inputs":1}\n{"inputs":2}', JSON, ANY, "line 1.*joined"),
        pytest.param("[" * 100_000, JSON, ANY, "nested", id="deep"),
        (npy(np.array([{}])), NPY, ANY, "pickled"),
        (npy(np.ones(9))[:-8], NPY, ANY, "takes 72 bytes"),
        (npy(np.array([1.5])), NPY, BYTE, "cannot hold"),
        (npy(np.array([-1])), NPY, BYTE, "cannot hold"),
        (npy(np.array([1e300])), NPY, ANY, "cannot hold"),
        ("--b\r\n\r\n1", "multipart/form-data; boundary=b", ANY, "closing boundary"),
    ],
)
def test_a_bad_or_ambiguous_body_names_the_cause(body, content_type, inputs, cause):
    with pytest.raises(Error, match=cause) as caught:
        decode(body, content_type, inputs)
    assert caught.value.status == 400


def test_parameters_settle_the_charset_and_the_header():
    assert instances(b"x\ncaf\xe9", "Text/CSV; charset=latin-1; header=present", TEXT) == ["café"]


def form(data, filename="upload"):
    head = f'--b\r\nContent-Disposition: form-data; name="file"; filename="{filename}"\r\n\r\n'
    return head.encode() + data + b"\r\n--b--\r\n", "multipart/form-data; boundary=b"


ROW = '{"a": [1], "b": "é="}'
# Each has a text, and gives the body and the Content-Type for its bytes.
WAYS_TO_SEND = {
    "JSON": (ROW, lambda data: (data, JSON)),
    "CSV": ("a,b\r\n1,é=", lambda data: (data, CSV)),
    "curl -d": (ROW, lambda data: (data, URL_ENCODED)),
    "named file": (ROW, lambda data: form(data, "rows.JSONL")),
    "unnamed JSON": (ROW, form),
    "unnamed CSV": ("a,b\r\n1,é=", form),
}


@pytest.mark.parametrize("way", WAYS_TO_SEND)
def test_text_is_utf_8_or_has_a_byte_order_mark(way):
    text, send = WAYS_TO_SEND[way]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert instances(*send(text.encode(encoding)), TWO) == [{"a": [1], "b": "é="}]
    with pytest.raises(BadRequest, match="is not valid UTF-8"):
        decode(*send(text.encode("windows-1252")), TWO)


def test_features_are_typed_by_column():
    call = decode("f,i,s\n1,2,a\n1.5,3,4", CSV, {}, "regress")
    assert call.body.replace(b" ", b"") == b'{"examples":[{"f":1.0,"i":2,"s":"a"},{"f":1.5,"i":3,"s":"4"}]}'


def test_form_fields_keep_their_bytes():
    assert parse_form(b"a=%FF+1&b=", URL_ENCODED) == [
        Part("a", None, None, b"\xff 1"),
        Part("b", None, None, b""),
    ]


@quick
@given(st.lists(st.lists(st.text(), min_size=2, max_size=2), min_size=1))
def test_quoted_strings_survive(rows):
    csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
    assert instances(buffer.getvalue(), f"{CSV}; charset=utf-8", TEXT) == rows


@quick
@given(st.binary() | st.text('[]{}",;:=\n\r\\ .-e019ax'))
def test_any_body_gives_a_call_or_a_client_error(body):
    for content_type in table.FORMATS:
        for inputs in (ANY, BYTE, TEXT, TWO):
            try:
                assert decode(body, content_type, inputs)
            except Error as error:
                assert error.status in (400, 415)


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("image/png", JSON),
        ("*/*, text/csv", CSV),
        ("text/csv;q=0.5, */*", JSON),
        ("text/csv;q=0", JSON),
        ("application/jsonlines, application/json", "application/jsonlines"),
    ],
)
def test_accept(accept, expected):
    assert reply_type(accept) == expected


def test_replies_from_tensors():
    outputs = Batch(
        {"b": np.array([b"x,y"], object), "a": np.array([[1.1, np.nan]], "float32")}, by_rows=True
    )
    assert replies.encode(outputs, CSV).body == b'1.1,NaN,"x,y"\n'
    assert np.load(io.BytesIO(replies.encode(outputs, NPY).body))["b"].tolist() == ["x,y"]


def test_replies_that_exist_only_as_json():
    reply = b'{\n "predictions": [{"b": "x,y", "a": [1.10, NaN]}\n]}'
    assert replies.convert(reply, JSON).body == reply.replace(b"\n", b"")
    assert replies.convert(reply, CSV).body == b'1.10,NaN,"x,y"\n'
    assert replies.convert(b'{"outputs": {"b": [3, 4], "a": [[1], [2]]}}', CSV).body == b"1,3\n2,4\n"


def test_tensors_reach_a_child_as_json():
    signature = Signature("s", TEXT, BYTE)
    request = json_tensors.write_request("s", {"x": np.array([b"\xff"], object)})
    assert json.loads(request) == {"signature_name": "s", "inputs": {"x": [{"b64": "/w=="}]}}
    assert json_tensors.read_reply(signature, b'{"outputs": [7]}')["x"].tobytes() == b"\7"


def test_text_formats_and_the_child_runtime_need_no_numpy_or_protobuf():
    code = (
        "import sys; sys.modules.update(numpy=None, google=None, grpc=None);"
        "import mms.instance.runtimes.tf_serving, mms.protocols.invoke, json;"
        "from mms.payloads import call, table; from mms.core.signature import Signature, TensorSpec;"
        "target = call.Target('predict', lambda: Signature('', {'x': TensorSpec('float32', None)}, {}));"
        "calls = [table.decode(b'1\\n2', kind, target) for kind in ('text/csv', 'application/jsonlines')];"
        "assert [json.loads(each.body) for each in calls] == [{'instances': [1, 2]}] * 2"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
