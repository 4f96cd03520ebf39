"""Parse JSON as TF Serving does.

It differs from the standard: NaN, Inf and Infinity are numbers, the first of a repeated key wins, strings
may hold any bytes, and whatever follows the first value is ignored. `parse_plain` defines the behaviour;
the other two parsers are quicker and hand over to it whenever they could disagree.
"""

import json
import math
import re
from typing import Any

import numpy as np
import orjson
import simdjson

from mms.core.errors import InvalidArgument

MAX_DEPTH = 100

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},:"'))
DEPTH_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
_STRING_OR_ODD_CONSTANT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|Inf(?!inity)|(?<![\w.-])-NaN', re.DOTALL)
_STANDARD_SPELLING = {"Inf": "Infinity", "-NaN": "NaN"}
_MAX_WALKED_VALUES = 1024


def parse(body: bytes) -> Any:
    """The first JSON value in `body`. Bytes that are not UTF-8 become surrogate escapes."""
    _check_depth(body)
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        return parse_plain(body)
    # orjson keeps the last of a repeated key. Each key has a colon, so equal counts rule out repeats.
    if type(document) is dict:
        colons = body.count(b":")
        if colons == len(document) or colons == _count_upper_keys(document):
            return document
    return parse_plain(body)


def parse_plain(body: bytes) -> Any:
    _check_depth(body)
    text = body.decode(errors="surrogateescape").lstrip(" \t\r\n")
    if not text:
        raise _syntax_error("The document is empty.")
    if "Inf" in text or "-NaN" in text:
        text = _STRING_OR_ODD_CONSTANT.sub(lambda match: _STANDARD_SPELLING.get(match[0], match[0]), text)
    try:
        return _DECODER.raw_decode(text)[0]
    except json.JSONDecodeError as error:
        reason = "Invalid value" if error.msg == "Expecting value" else error.msg.removesuffix(" at")
        raise _syntax_error(f"{reason}. at offset: {error.pos}") from None


def parse_packed(body: bytes) -> dict[str, Any] | None:
    """Parse an object whose bulk is rectangular lists of numbers, giving those as int64 or float64 arrays.

    Return None for any other body. No Python object is made per number, which is where the time would go.
    """
    if not body.lstrip().startswith(b"{"):
        return None
    try:
        document, outline = _Packer(len(body)).pack(simdjson.Parser().parse(body), depth=1)
    except (ValueError, TypeError, RuntimeError):  # simdjson and the packer refuse with these.
        return None
    # simdjson flattens lists, so only the brackets and commas can tell that they were rectangular.
    return document if outline == _outline(body) else None


def preview(value: Any) -> str:
    """The start of a parsed value, for an error message."""
    text = ""
    for piece in json.JSONEncoder(ensure_ascii=False, default=str).iterencode(value):
        text += piece
        if len(text) > 200:
            return text[:200] + "..."
    return text


class _Packer:
    """Converts simdjson's values, and works out the outline that their text must have."""

    def __init__(self, body_size: int) -> None:
        self._bytes_left = body_size
        self._values_left = _MAX_WALKED_VALUES

    def pack(self, node: Any, depth: int) -> tuple[Any, bytes]:
        if not isinstance(node, simdjson.Object | simdjson.Array):
            return node, b""
        if isinstance(node, simdjson.Array) and not (len(node) and isinstance(node[0], simdjson.Object)):
            return self._pack_numbers(node, depth)
        self._values_left -= len(node)
        if self._values_left < 0 or depth > MAX_DEPTH:
            raise ValueError("too many values to walk")
        if isinstance(node, simdjson.Array):
            items = [self.pack(item, depth + 1) for item in node]
            return [value for value, _ in items], b"[%b]" % b",".join(outline for _, outline in items)
        if any("\0" in key for key in node):
            raise ValueError("simdjson cuts such a key short")
        # A repeated key leaves the outline one member short.
        members = {key: self.pack(node[key], depth + 1) for key in node}
        outline = b",".join(b":" + outline for _, outline in members.values())
        return {key: value for key, (value, _) in members.items()}, b"{%b}" % outline

    def _pack_numbers(self, node: simdjson.Array, depth: int) -> tuple[Any, bytes]:
        shape: list[int] = []
        first: Any = node
        while isinstance(first, simdjson.Array) and len(first):
            shape.append(len(first))
            first = first[0]
        if type(first) not in (int, float) or depth + len(shape) > MAX_DEPTH:
            raise ValueError("not a list of numbers")
        outline = b""
        for size in reversed(shape):
            if (len(outline) + 1) * size > self._bytes_left:
                raise ValueError("the first items imply more text than there is")
            outline = b"[%b%b]" % ((outline + b",") * (size - 1), outline)
        self._bytes_left -= len(outline)
        try:
            numbers = np.frombuffer(node.as_buffer(of_type="i"), np.int64)
        except (TypeError, ValueError):
            numbers = np.frombuffer(node.as_buffer(of_type="d"), np.float64)
        return numbers.reshape(shape), outline


def _outline(body: bytes) -> bytes:
    """The brackets, braces, commas and colons that are outside strings."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    return b"".join(body.translate(None, _NOT_STRUCTURE).split(b'"')[::2])


def _check_depth(body: bytes) -> None:
    if len(body) <= MAX_DEPTH or body.count(b"[") + body.count(b"{") <= MAX_DEPTH:
        return
    steps = np.frombuffer(_outline(body).translate(DEPTH_STEPS, b",:"), np.int8)
    depths = steps.cumsum(dtype=np.int8)  # It can wrap only after passing the limit.
    too_deep = depths > MAX_DEPTH
    if too_deep.any() and depths[: too_deep.argmax()].all():  # Depth 0 ends the first value.
        raise _syntax_error(f"Values are nested more than {MAX_DEPTH} deep.")


def _count_upper_keys(document: dict[str, Any]) -> int:
    """Count keys down to the named inputs and features. Missing deeper ones only costs speed."""
    count = len(document)
    for value in document.values():
        if type(value) is dict:
            count += len(value)
        elif type(value) is list and value and type(value[0]) is dict:
            count += sum(len(item) for item in value if type(item) is dict)
    return count


def _first_wins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        members.setdefault(key, value)
    return members


def _parse_float(literal: str) -> float:
    number = float(literal)
    if math.isinf(number):
        raise _syntax_error("Number too big to be stored in double.")
    return number


def _parse_int(literal: str) -> int | float:
    if len(literal) <= 20 and -(2**63) <= (number := int(literal)) < 2**64:
        return number
    return _parse_float(literal)


def _syntax_error(reason: str) -> InvalidArgument:
    return InvalidArgument(f"JSON Parse error: {reason}")


_DECODER = json.JSONDecoder(object_pairs_hook=_first_wins, parse_float=_parse_float, parse_int=_parse_int)
