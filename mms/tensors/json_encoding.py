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
_NON_FINITE = {b"nan": b"NaN", b"inf": b"Infinity", b"-inf": b"-Infinity"}


def encode_predictions(outputs: Tensors, rows: bool, exact: bool) -> bytes:
    """The reply to a request with `instances` (`rows`) or `inputs`.

    With `exact`, floats have TF Serving's digits. Otherwise they only round-trip, which is far quicker.
    """
    if not outputs:
        raise InvalidArgument("Cannot convert empty tensor map to JSON")
    if rows:
        check_rows(outputs)
    values = {name: to_writable(tensor, exact, name) for name, tensor in outputs.items()}
    content: Any = values
    if len(values) == 1:
        (content,) = values.values()
    elif rows:
        content = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    reply = orjson.dumps({"predictions" if rows else "outputs": content}, option=orjson.OPT_SERIALIZE_NUMPY)
    # orjson writes NaN and the infinities as null. A search for one byte is much quicker than for four.
    if not exact and reply.find(b"l") >= 0 and b"null" in reply:
        return encode_predictions(outputs, rows, exact=True)
    return reply


def to_writable(tensor: Tensor, exact: bool, name: str = "") -> Any:
    """The tensor in a form that orjson writes as wanted, given `OPT_SERIALIZE_NUMPY`."""
    items: list[Any]
    if tensor.dtype in _NUMBERS:
        if not (exact and tensor.dtype in _FLOATS):
            return np.ascontiguousarray(tensor) if tensor.ndim and tensor.size else tensor.tolist()
        items = list(map(orjson.Fragment, _format_floats(tensor.ravel())))
    elif tensor.dtype != object:
        raise InvalidArgument(f"Failed to write JSON value for tensor type: {tensor.dtype} of output: {name}")
    elif name.endswith("_bytes"):
        items = [{"b64": base64.b64encode(item).decode()} for item in tensor.flat]
    else:
        items = list(map(_quote, tensor.flat))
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
