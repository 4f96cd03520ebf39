"""Replies of models without code, for each runtime, payload type and accepted type."""

import numpy as np

from tests.released.payloads import (
    ATTRIBUTES,
    BYTES,
    CSV,
    FORM,
    JSON,
    LINES,
    NPY,
    NPZ,
    TEXT,
    multipart,
    npy,
    npz,
    send,
)
from tests.released.records import check_replies, summary

ROWS = (JSON, '{"instances": [[1, 2, 3], [4.5, 0.1, -6]]}')
# The model, then the case. One that is marked with a star is also sent with each of ACCEPTS.
CASES = {
    "matrix": {
        "rows*": ROWS,
        "columns*": (JSON, '{"inputs": [[1, 2, 3], [4.5, 0.1, -6]]}'),
        "named rows": (JSON, '{"instances": [{"x": [1, 2, 3]}]}'),
        "named columns": (JSON, '{"inputs": {"x": [[1, 2, 3]]}}'),
        "no content type": (None, ROWS[1]),
        "JSON with a charset": (f"{JSON}; charset=utf-8", ROWS[1]),
        "JSON with a UTF-8 mark": (JSON, "\ufeff" + ROWS[1]),
        "bare flat list*": (JSON, "[1, 2, 3]"),
        "bare nested list": (JSON, "[[1, 2, 3], [4, 5, 6]]"),
        "bare object": (JSON, '{"x": [1, 2, 3]}'),
        "JSON lines*": (LINES, "[1, 2, 3]\n\n[4, 5, 6]\n"),
        "JSON lines of instances": (LINES, '{"instances": [[1, 2, 3]]}\n{"instances": [[4, 5, 6]]}'),
        "application/jsons": ("application/jsons", "[1, 2, 3] [4, 5, 6]"),
        "CSV*": (CSV, "1,2,3\n4.5,0.1,-6\n"),
        "CSV of one row": (CSV, "1,2,3"),
        "CSV with a header*": (CSV, "c,b,a\r\n1,2,3\r\n"),
        "CSV with a declared header": (f"{CSV}; header=present", "0,1,2\n4,5,6"),
        "CSV with a header declared absent": (f"{CSV}; header=absent", "a,b,c\n4,5,6"),
        "CSV with pandas' header": (CSV, "0,1,2\n4.5,5.5,6.5"),
        "CSV with decimal commas": (CSV, "1,5;2;3\n"),
        "CSV with Excel's first line": (CSV, "\ufeffsep=|\n1|2|3"),
        "CSV with quotes and spaces": (CSV, '"1", 2 ,3e2\n\n'),
        "CSV with NaN*": (CSV, "nan,inf,-inf"),
        "CSV with an empty field": (CSV, "1,,3"),
        "CSV with a word": (CSV, "1,2,3\n4,five,6"),
        "CSV that is ragged": (CSV, "1,2,3\n4,5"),
        "CSV of the wrong width": (CSV, "1,2\n3,4"),
        "CSV that is empty": (CSV, ""),
        "TSV": ("text/tab-separated-values", "1\t2\t3"),
        "npy*": npy([[1, 2, 3], [4.5, 0.1, -6]]),
        "npy of one instance": npy([1, 2, 3]),
        "npy of doubles": npy([[0.1, 2, 3]], "float64"),
        "npy of integers": npy([[1, 2, 3]], "int32"),
        "npy that is big-endian": npy([[1, 2, 3]], ">f4"),
        "npy of the wrong shape": npy([[1, 2]]),
        "npy of strings": npy([["a", "b", "c"]], "U"),
        "npy that is pickled": npy([[1, None, 3]], object),
        "npy that is not one": (NPY, b"nonsense"),
        "npz*": npz(x=np.float32([[1, 2, 3]])),
        "npz with another name": npz(other=np.float32([[1, 2, 3]])),
        "form with a CSV file*": multipart(data=(CSV, b"1,2,3")),
        "form with an npy file": multipart(data=npy([[1, 2, 3]])),
        "form with a list": multipart(x="[[1, 2, 3], [4, 5, 6]]"),
        "JSON sent as a form": (FORM, ROWS[1]),
        "NaN*": (JSON, '{"instances": [[NaN, Infinity, -Infinity]]}'),
        "extreme floats*": (JSON, '{"instances": [[1e-10, 16777217, 3.4e38]]}'),
        "no rows": (JSON, '{"instances": []}'),
        "wrong shape*": (JSON, '{"instances": [[1, 2]]}'),
        "wrong shape, bare": (JSON, "[1, 2]"),
        "wrong rank": (JSON, '{"instances": [1, 2, 3]}'),
        "ragged": (JSON, '{"instances": [[1, 2, 3], [4]]}'),
        "wrong type": (JSON, '{"instances": [["a", "b", "c"]]}'),
        "null": (JSON, '{"instances": [[1, null, 3]]}'),
        "unknown input": (JSON, '{"inputs": {"z": [[1, 2, 3]]}}'),
        "unknown signature": (JSON, '{"signature_name": "absent", "instances": [[1, 2, 3]]}'),
        "rows and columns": (JSON, '{"instances": [[1, 2, 3]], "inputs": [[1, 2, 3]]}'),
        "broken JSON": (JSON, '{"instances": [[1, 2'),
        "empty": (JSON, ""),
        "text": (TEXT, "hello"),
        "bytes": (BYTES, b"\0\1"),
        "unknown type": ("application/x-unheard-of", "1"),
    },
    "vector": {
        "rows*": (JSON, '{"instances": [1, 2.5]}'),
        "bare number": (JSON, "1"),
        "bare flat list": (JSON, "[1, 2]"),
        "JSON lines": (LINES, "1\n2\n"),
        "CSV row": (CSV, "1,2,5"),
        "CSV column": (CSV, "1\n2\n5"),
        "npy": npy([1, 2]),
        "repeated form field": (FORM, "x=1&x=2"),
    },
    "ints": {
        "rows*": (JSON, '{"instances": [[90071992547409931, -1]]}'),
        "CSV": (CSV, "90071992547409931,-1"),
        "CSV with whole floats": (CSV, "1.0,2.0"),
        "CSV with a fraction": (CSV, "1.5,2"),
        "JSON lines": (LINES, "[90071992547409931, -1]\n[1, 2]"),
        "JSON lines with a fraction": (LINES, "[1, 2]\n[1.5, 2]"),
        "fraction": (JSON, '{"instances": [[1.5, 2]]}'),
        "too large": (JSON, '{"instances": [[9223372036854775808, 2]]}'),
        "npy of whole floats": npy([[1, 2]]),
        "npy with a fraction": npy([[1.5, 2]]),
    },
    "bools": {
        "rows*": (JSON, '{"instances": [true, false]}'),
        "numbers": (JSON, '{"instances": [1, 0]}'),
        "CSV": (CSV, "true\nFalse\n1\n0"),
        "npy": npy([True, False], bool),
    },
    "strings": {
        "rows*": (JSON, '{"instances": ["é", "a,\\"b\\"", ""]}'),
        "base64": (JSON, '{"instances": [{"b64": "aGk="}]}'),
        "numbers": (JSON, '{"instances": [1]}'),
        "bare string": (JSON, '"hi"'),
        "bare list": (JSON, '["a", "b"]'),
        "JSON lines": (LINES, '"a"\n"b"'),
        "CSV": (CSV, 'name\n"a,b"\n007'),
        "CSV with a declared header": (f"{CSV}; header=present", "name\na"),
        "CSV in Latin-1": (f"{CSV}; charset=latin-1", b"\xe9"),
        "text*": (TEXT, "two\nlinés"),
        "bytes": (BYTES, b"plain"),
        "bytes that are not UTF-8": (BYTES, b"\xff\0"),
        "npy": npy(["é", "bc"], "U"),
        "npy of bytes": npy([b"a", b"bc"], "S"),
        "form field": (FORM, "x=a+b"),
    },
    "blob": {
        "rows*": (JSON, '{"instances": [{"b64": "aGk="}, "text"]}'),
        "columns": (JSON, '{"inputs": ["text"]}'),
        "bytes*": (BYTES, b"\xff\0"),
        "image": ("image/png", b"picture"),
        "form with an image": multipart(data=("image/jpeg", b"picture")),
    },
    "two": {
        "rows*": (JSON, '{"instances": [{"a": 1.5, "b": 2}, {"a": 3, "b": 4}]}'),
        "columns*": (JSON, '{"inputs": {"a": [1.5, 3], "b": [2, 4]}}'),
        "columns of two lengths*": (JSON, '{"inputs": {"a": [1.5, 3], "b": [2]}}'),
        "bare object": (JSON, '{"a": 1.5, "b": 2}'),
        "JSON lines": (LINES, '{"a": 1.5, "b": 2}\n{"b": 4, "a": 3}'),
        "CSV with a header*": (CSV, "b,a\n2,1.5\n4,3"),
        "CSV without a header": (CSV, "1.5,2"),
        "CSV with an unknown column": (CSV, "a,b,c\n1,2,3"),
        "npz*": npz(a=np.float32([1.5, 3]), b=np.int64([2, 4])),
        "npz with an input missing": npz(a=np.float32([1.5])),
        "npy": npy([1, 2]),
        "form": (FORM, "a=1.5&b=2"),
        "multipart form": multipart(a="1.5", b="2"),
        "input missing": (JSON, '{"instances": [{"a": 1}]}'),
        "unnamed": (JSON, '{"instances": [1, 2]}'),
    },
    "versions": {"named signature": (JSON, '{"signature_name": "same", "instances": [1]}')},
}
ACCEPTS = (CSV, NPY, NPZ)
NEGOTIATED = (None, JSON, "*/*", "text/*", "image/png", f"{CSV};q=0.5, {NPY}", f"{JSON};q=0.1, {CSV}")

EXAMPLES = (JSON, '{"examples": [{"x": 1.5}, {"x": 2.0}]}')
ONE = (JSON, '{"instances": [0]}')
# The case, then the model, the custom attributes and the payload.
WITH_ATTRIBUTES = {
    "no version": ("versions", "", ONE),
    "version": ("versions", "tfs-model-version=1", ONE),
    "version among other attributes": ("versions", "trace=1, tfs-model-version=1,tfs-method=predict", ONE),
    "unknown version": ("versions", "tfs-model-version=3", ONE),
    "version that is a word": ("versions", "tfs-model-version=stable", ONE),
    "unknown method": ("versions", "tfs-method=guess", ONE),
    "unknown model": ("absent", "", ONE),
    "classify without such a signature": ("versions", "tfs-method=classify", EXAMPLES),
    "classify*": ("classifier", "tfs-method=classify", EXAMPLES),
    "classify CSV": ("classifier", "tfs-method=classify", (CSV, "x,other\n1.5,a\n2.0,b")),
    "classify JSON lines": ("classifier", "tfs-method=classify", (LINES, '{"x": 1.5}\n{"x": 2.0}')),
    "classify a wrong type": ("classifier", "tfs-method=classify", (JSON, '{"examples": [{"x": "a"}]}')),
    "classify instances": ("classifier", "tfs-method=classify", ONE),
    "regress*": ("regressor", "tfs-method=regress", EXAMPLES),
    "regress CSV": ("regressor", "tfs-method=regress", (CSV, "x\n1.5\n2.0")),
    "regress CSV without a header": ("regressor", "tfs-method=regress", (CSV, "1.5\n2.0")),
    "regress with a context": (
        "regressor",
        "tfs-method=regress",
        (JSON, '{"context": {"x": 7.0}, "examples": [{"other": 1}]}'),
    ),
    "regress by signature name": (
        "classifier",
        "tfs-method=regress",
        (JSON, '{"signature_name": "regress", "examples": [{"x": 1.5}]}'),
    ),
    "examples without a method": ("regressor", "", EXAMPLES),
}


def test_payloads_get_the_released_replies(runtime):
    name, server, prefix = runtime
    replies = {}

    def ask(case, model, payload, attributes="", accept=None):
        path = f"/models/{prefix}{model}/invoke"
        if name == "child":
            path, attributes = "/invocations", f"tfs-model-name={model},{attributes}".rstrip(",")
        for each in (accept, *ACCEPTS) if case.endswith("*") else (accept,):
            reply = send(server, path, payload, {"Accept": each, ATTRIBUTES: attributes or None})
            replies[f"{model}: {case.rstrip('*')}" + (f" -> {each}" if each else "")] = summary(reply)

    for model, cases in CASES.items():
        for case, payload in cases.items():
            ask(case, model, payload)
    for accept in NEGOTIATED:
        ask("rows", "matrix", ROWS, accept=accept)
    for case, (model, attributes, payload) in WITH_ATTRIBUTES.items():
        if name != "onnx" or model not in ("classifier", "regressor"):
            ask(case, model, payload, attributes)
    like = None if name == "embedded" else "payloads_embedded"
    check_replies(f"payloads_{name}", replies, like=like, exact=True)
