"""JSON for user code, which expects Python's own reading of it."""

import json
import re
from typing import Any

import orjson

_MAX_DEPTH = 100
_TOO_DEEP = f"values are nested more than {_MAX_DEPTH} deep"
_LONG_NUMBER = re.compile(r"[0-9]{19}")
_ONE_BRACKET_KIND = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def parse_json(text: str) -> Any:
    """Raises ValueError."""
    try:
        value = _parse(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if len(text) > 2 * _MAX_DEPTH and _is_too_deep(text.encode(errors="surrogatepass")):
        raise ValueError(_TOO_DEEP)
    return value


def _parse(text: str) -> Any:
    """orjson's reading is the same, but it refuses NaN and rounds long integers."""
    if not _LONG_NUMBER.search(text):
        try:
            return orjson.loads(text)
        except ValueError:
            pass
    return json.loads(text)


def _is_too_deep(valid: bytes) -> bool:
    if b"\\" in valid:
        valid = valid.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = valid.translate(_ONE_BRACKET_KIND, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])
    for levels_left in range(_MAX_DEPTH, 0, -1):
        if len(brackets) <= 2 * levels_left:
            return False
        brackets = brackets.replace(b"[]", b"")  # Each pass removes the innermost level.
    return bool(brackets)
