import json

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from mms.core.errors import Error, NotFound
from mms.core.signature import Signature, TensorSpec
from mms.tensors import json_predict
from mms.tensors.json_encoding import encode_predictions
from mms.tensors.json_parsing import MAX_DEPTH, parse, parse_packed, parse_plain

DTYPES = ["float32", "float64", "uint8", "int32", "int64", "uint32", "uint64", "bool", "string"]


def echo(body, dtype="float32", names="x", exact=True):
    specs = dict.fromkeys(names.split(), TensorSpec(dtype, None))
    request, _, inputs = json_predict.decode_body(body, lambda _: Signature("serving_default", specs, specs))
    return encode_predictions(inputs, "instances" in request, exact)


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except Error as error:
        return error.status, error.message


@pytest.mark.parametrize(
    ("dtype", "given_text", "expected"),
    [
        ("float32", b"[3,0.1,9e6,3e-5,0.1234567,-0.0]", b"[3.0,0.1,9e+06,3e-05,0.123456702,-0.0]"),
        ("float32", b"[Inf,-Inf,-NaN,Infinity,1e300]", b"[Infinity,-Infinity,NaN,Infinity,Infinity]"),
        ("float64", b"[0.1234567,100000000000000000000000]", b"[0.1234567,1e+23]"),
        ("float32", b"2", b"2.0"),
        ("float32", b"[[],[]]", b"[[],[]]"),
        ("float32", b'{"x":[1],"x":[2],"y":null}', b"[1.0]"),
        ("float32", b"[-1e300,1e-300]", b"[-Infinity,0.0]"),
        ("int8", b"[200]", b"[-56]"),
        ("uint8", b"[257,-2]", b"[1,254]"),
        ("int64", b"[9007199254740995]", b"[9007199254740995]"),
        ("uint64", b"[18446744073709551615]", b"[18446744073709551615]"),
        ("bool", b"[true,false]", b"[true,false]"),
        ("string", b'["Inf\\n\\u0000","\xff"]', b'["Inf\\n\\u0000","\xff"]'),
        ("string", b'{"b64":"aG k"}', b'"hi"'),
    ],
)
def test_columnar_values(dtype, given_text, expected):
    assert echo(b'{"inputs":%b} trailing' % given_text, dtype) == b'{"outputs":%b}' % expected


@pytest.mark.parametrize(
    ("dtype", "names", "body", "message"),
    [
        ("float32", "x", b"[1]", "Is not object"),
        ("float32", "x", b'{"inputs":1,"instances":[1]}', "Not formatted correctly"),
        ("float32", "x", b'{"signature_name":1}', "'signature_name' key must be a string"),
        ("float32", "x y", b'{"instances":[1]}', "instances is a plain list"),
        ("float32", "x", b'{"instances":[[1],[2,3]]}', "Expecting tensor size"),
        ("float32", "x", b'{"instances":[true]}', "not of expected type: float"),
        ("int32", "x", b'{"instances":[2.0]}', "not of expected type: int32"),
        ("float32", "x", b'{"instances":[]}', "No values in 'instances' array"),
        ("float32", "x", b'{"instances":1}', "Expecting 'instances' to be"),
        ("float32", "x", b'{"instances":[{"x":1},2]}', "Expecting object"),
        ("float32", "x", b'{"instances":[{"y":1}]}', "does not have named input: y"),
        ("float32", "x y", b'{"instances":[{"y":1}]}', "keys must be equal to: x, y"),
        ("float32", "x y", b'{"inputs":[1]}', "inputs is a plain value/list"),
        ("float32", "x y", b'{"inputs":{"x":1}}', "Missing named input: y"),
        ("float32", "", b'{"inputs":1}', "Failed to get input map for signature: serving_default"),
        ("float32", "x", b'{"instances":[[[1,2]],[[1],[2]]]}', "Expecting shape"),
        ("float32", "x", b'{"inputs":[[1],[2,3]]}', "Encountered list at unexpected size"),
        ("float32", "x", b'{"inputs":[1,[2]]}', "not of expected type: float"),
        ("float64", "x", b'{"inputs":["1"]}', "not of expected type: double"),
        ("float32", "x", b'{"inputs":[Nan]}', "JSON Parse error: Invalid value"),
        ("float32", "x", b'{"inputs":[1e400]}', "Number too big"),
        ("int32", "x", b'{"inputs":[2147483648]}', "not of expected type: int32"),
        ("uint32", "x", b'{"inputs":[-1]}', "not of expected type: uint32"),
        ("bool", "x", b'{"inputs":[1]}', "not of expected type: bool"),
        ("string", "x", b'{"inputs":[{"b64":"-_-_"}]}', "Unable to base64 decode"),
        ("string", "x", b'{"inputs":["\\ud800"]}', "surrogate"),
        ("float16", "x", b'{"instances":[1]}', "Conversion of JSON Value: 1 to type: half"),
        pytest.param("int64", "x", b'{"inputs":%b}' % (b"9" * 9000), "Number too big", id="long integer"),
        pytest.param(
            "int64", "x", b'{"inputs":%b1%b}' % (b"[" * 70, b"]" * 70), "dimensions", id="high rank"
        ),
        pytest.param("int64", "x", b'{"inputs":%b1%b}' % (b"[" * 3000, b"]" * 3000), "nested", id="deep"),
        pytest.param("int64", "x", b'{"a":' * 100_000, "nested", id="deep and unclosed"),
    ],
)
def test_faults_are_400_with_the_cause(dtype, names, body, message):
    status, text = outcome(echo, body, dtype, names)
    assert status == 400
    assert message in text


def test_an_unsupported_columnar_dtype_is_501():
    assert outcome(echo, b'{"inputs":[1]}', "float16")[0] == 501


def test_syntax_is_checked_before_the_model_and_tensors_after():
    def missing(_):
        raise NotFound("no model")

    bodies = [b"{", b'{"signature_name":1}', b"{}"]
    assert [outcome(json_predict.decode_body, b, missing)[0] for b in bodies] == [400, 400, 404]


def test_brackets_in_strings_and_after_the_value_are_not_nesting():
    brackets = "[" * 2 * MAX_DEPTH
    assert parse(f'{{"a":"\\"{brackets}"}}{brackets}'.encode()) == {"a": '"' + brackets}


@pytest.mark.parametrize("exact", [True, False])
def test_rows_of_several_outputs(exact):
    outputs = {"a": np.array([[1, 2], [3, 4]]).T, "b_bytes": np.array([b"hi", b""], object), "c": np.ones(2)}
    assert encode_predictions(outputs, True, exact) == (
        b'{"predictions":[{"a":[1,3],"b_bytes":{"b64":"aGk="},"c":1.0},{"a":[2,4],"b_bytes":{"b64":""},"c":1.0}]}'
    )


def test_columns_may_differ_in_length_and_rank():
    outputs = {"a": np.array([1, 2]), "b": np.array(3)}
    assert encode_predictions(outputs, False, True) == b'{"outputs":{"a":[1,2],"b":3}}'


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"a": np.ones(1), "b": np.ones(2)}, "has inconsistent batch size"),
        ({"a": np.ones(())}, "has no shape information"),
        ({"a": np.ones(1, np.float16)}, "Failed to write JSON value for tensor type"),
    ],
)
def test_outputs_that_cannot_be_written(outputs, message):
    with pytest.raises(Error, match=message):
        encode_predictions(outputs, True, True)


@given(hnp.arrays(st.sampled_from(DTYPES[:-1]), hnp.array_shapes(min_dims=0, min_side=0, max_side=3)))
def test_quick_and_exact_digits_both_round_trip(tensor):
    for exact in (True, False):
        written = json.loads(encode_predictions({"y": tensor}, False, exact))["outputs"]
        np.testing.assert_equal(np.array(written, tensor.dtype).tolist(), tensor.tolist())


def listed(items):
    return st.lists(items, max_size=3).map(lambda texts: f"[{','.join(texts)}]")


def keyed(keys, values):
    members = st.lists(st.tuples(st.sampled_from(keys), values), min_size=1, max_size=3)
    return members.map(lambda pairs: "{" + ",".join(f'"{key}":{value}' for key, value in pairs) + "}")


@st.composite
def blocks(draw):
    """Rectangular lists of numbers, some with one value or one comma spoiled."""
    numbers = draw(hnp.arrays(st.sampled_from(DTYPES[:-2]), hnp.array_shapes(max_side=3)))
    text = json.dumps(numbers.tolist())
    spoil = draw(st.sampled_from([None, None, (", ", ", true, "), (", ", "], ["), ("], [", ", ")]))
    return text.replace(*spoil, 1) if spoil else text


SCALARS = st.sampled_from(
    ["1", "-0", "2.5", "1e400", "1e-400", "true", "null", "NaN", '"a:["', '"\\\\"', '"\\""', '"\\udc80"']
    + [str(number) for number in (2**63, 2**64, -(2**63) - 1, 2**60 + 2**36 + 1)]
)
VALUES = st.recursive(
    SCALARS | blocks(), lambda inner: listed(inner) | keyed(["x", "b64"], inner), max_leaves=4
)
NAMED = keyed(["x", "y", "x\\u0000"], blocks())
BODIES = keyed(["inputs", "instances", "other"], blocks() | NAMED | listed(NAMED) | VALUES).map(str.encode)


@given(BODIES | st.binary(max_size=20))
@example(b'{"a":{"b":{"c":1,"c":2}}}')
@example(b'{"a":[18446744073709551616,-9223372036854775809,-0]}')
def test_quick_parser_agrees_with_the_plain_one(body):
    assert outcome(parse, body) == outcome(parse_plain, body)


@given(BODIES)
@example(b'{"inputs":[[1,2],[3],[4,5,6]]}')
@example(b'{"inputs":[[1],[]]}')
@example(b'{"inputs":[[1],2]}')
@example(b'{"inputs":[1,true]}')
@example(b'{"inputs":[1,null]}')
@example(b'{"inputs":[1,18446744073709551615]}')
@example(b'{"inputs":[1152921573326323713]}')
@example(b'{"inputs":{"x\\u0000":[1],"x":[2]}}')
@example(b'{"instances":[{"x":[1,2]},{"x":[3.5,4]}]}')
@example(b'\xef\xbb\xbf{"inputs":[1]}')
def test_packed_requests_agree_with_plain_ones(body):
    padded = body + b" " * 5000
    for dtype in DTYPES:
        quick = outcome(echo, padded, dtype)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(json_predict, "parse_packed", lambda _: None)
            assert quick == outcome(echo, padded, dtype)


@pytest.mark.parametrize(
    ("template", "find"),
    [
        ('{"signature_name": "a,[", "instances": %s}', lambda parsed: parsed["instances"]),
        ('{"inputs": {"x": %s, "k": 1}}', lambda parsed: parsed["inputs"]["x"]),
        ('{"instances": [{"x": %s}]}', lambda parsed: parsed["instances"][0]["x"]),
    ],
)
def test_images_are_packed(template, find):
    image = np.random.default_rng(0).random((1, 8, 8, 3))
    packed = find(parse_packed((template % json.dumps(image.tolist(), indent=1)).encode()))
    assert isinstance(packed, np.ndarray)
    np.testing.assert_array_equal(packed, image)
