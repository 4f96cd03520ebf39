"""Write tensors as TF Serving's JSON, on one line."""

import base64
from typing import Any

import numpy as np
import orjson

from mms.core.errors import InvalidArgument
from mms.core.signature import Tensor, Tensors

_FLOATS = {np.dtype("float32"), np.dtype("float64")}
_NUMBERS = _FLOATS | set(
    map(np.dtype, ["bool", "int8", "uint8", "int16", "int32", "int64", "uint32", "uint64"])
)
_WIDER = {"float16": "float32", "bfloat16": "float32", "uint16": "int32"}
_NON_FINITE = {b"nan": b"NaN", b"inf": b"Infinity", b"-inf": b"-Infinity"}


def encode_predictions(outputs: Tensors, rows: bool, exact: bool, with_nan: bool = False) -> bytes:
    """The reply to a request with `instances` (`rows`) or `inputs`.

    With `exact` it is TF Serving's, digit for digit. Otherwise floats only round-trip, which is far quicker,
    every number type can be written, and a string that is not UTF-8 is written as base64.
    """
    if not outputs:
        raise InvalidArgument("Cannot convert empty tensor map to JSON")
    if rows:
        check_rows(outputs)
    values = {name: to_writable(tensor, exact, name, with_nan) for name, tensor in outputs.items()}
    content: Any = values
    if len(values) == 1:
        (content,) = values.values()
    elif rows:
        content = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    reply = orjson.dumps({"predictions" if rows else "outputs": content}, option=orjson.OPT_SERIALIZE_NUMPY)
    # orjson writes NaN and the infinities as null. A search for one byte is much quicker than for four.
    if not (exact or with_nan) and reply.find(b"l") >= 0 and b"null" in reply:
        return encode_predictions(outputs, rows, exact=False, with_nan=True)
    return reply


def to_writable(tensor: Tensor, exact: bool, name: str = "", with_nan: bool = False) -> Any:
    """The tensor in a form that orjson writes as wanted, given `OPT_SERIALIZE_NUMPY`."""
    items: list[Any]
    if tensor.dtype not in _NUMBERS and not exact:
        tensor = tensor.astype(_WIDER.get(tensor.dtype.name, tensor.dtype), copy=False)
    if tensor.dtype in _NUMBERS:
        if not ((exact or with_nan) and tensor.dtype in _FLOATS):
            return np.ascontiguousarray(tensor) if tensor.ndim and tensor.size else tensor.tolist()
        items = list(map(orjson.Fragment, _format_floats(tensor.ravel())))
    elif tensor.dtype != object:
        raise InvalidArgument(f"Failed to write JSON value for tensor type: {tensor.dtype} of output: {name}")
    elif name.endswith("_bytes"):
        items = list(map(_as_base64, tensor.flat))
    else:
        items = list(map(_quote if exact else _as_text_or_base64, tensor.flat))
    return (
        items if tensor.ndim == 1 else np.fromiter(items, object, len(items)).reshape(tensor.shape).tolist()
    )


def _format_floats(numbers: Tensor) -> list[bytes]:
    """Six digits where they give the same number back, and otherwise all that the type can need."""
    full = b"%.9g" if numbers.dtype == np.float32 else b"%.17g"
    values = numbers.tolist()
    short = [b"%g" % value for value in values]
    survives = (np.array(list(map(float, short)), numbers.dtype) == numbers).tolist()
    texts = (
        text if same else full % value for text, same, value in zip(short, survives, values, strict=True)
    )
    return [text + b".0" if text.lstrip(b"-").isdigit() else _NON_FINITE.get(text, text) for text in texts]


def _as_base64(raw: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(raw).decode()}


def _as_text_or_base64(raw: bytes) -> str | dict[str, str]:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return _as_base64(raw)


def _quote(raw: bytes) -> orjson.Fragment:
    # Latin-1 carries each byte through the escaping unchanged, whether or not it is UTF-8.
    return orjson.Fragment(orjson.dumps(raw.decode("latin-1")).decode().encode("latin-1"))


def check_rows(outputs: Tensors) -> None:
    expected = None
    for name, tensor in outputs.items():
        if not tensor.ndim:
            raise InvalidArgument(f"Tensor name: {name} has no shape information")
        if expected not in (None, len(tensor)):
            raise InvalidArgument(
                f"Tensor name: {name} has inconsistent batch size: {len(tensor)} expecting: {expected}"
            )
        expected = len(tensor)
