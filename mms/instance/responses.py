"""Turns the result of any convention's user code into a response."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mms.core.errors import Error
from mms.instance.user_code import checked_status, finished
from mms.ipc.messages import FRAMING_HEADERS, TOKEN, Request, Response
from mms.payloads.media import BYTES

_BINARY = (bytes, bytearray, memoryview)
_MAX_HEADER = 2**18
_HEADER_NAME = re.compile(TOKEN)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\xa0-\xff]*")


def to_response(result: Any, request: Request, bytes_type: str | None = BYTES) -> Response:
    """Text and bytes go as they are, an iterator streams, and all else but a Starlette response is JSON.

    A stream runs to its first chunk here, and has that chunk's type.
    """
    if isinstance(result := finished(result), str):
        return Response(result.encode(), "text/plain; charset=utf-8")
    if isinstance(result, _BINARY):
        return Response(bytes(result), bytes_type)
    if isinstance(result, Iterator):
        first = to_response(next(result, b""), request, bytes_type)
        return Response(_stream(first.read(), result), first.content_type)
    starlette = sys.modules.get("starlette.responses")  # This is the copy that the user's code imported.
    if starlette and isinstance(result, starlette.Response):
        from mms.instance.starlette_responses import unwrap

        response, status, headers = unwrap(result, request)
        set_head(response, status, headers)
        return response
    return Response(_JSON.encode(result).encode())


def set_head(response: Response, status: object, headers: Mapping[str, object]) -> None:
    """Add what user code chose, which may include the content type. 200 is no choice. Raises Error."""
    checked = dict(response.headers or {})
    for key, value in headers.items():
        if not _HEADER_NAME.fullmatch(name := str(key).lower()):
            raise Error(f"the handler set a header named {key!r:.80}, which is not a valid name")
        if value is not None and name not in FRAMING_HEADERS:
            checked[name] = checked_header(key, value)
    response.content_type = checked.pop("content-type", response.content_type)
    response.headers = checked
    if status != 200:
        response.status = checked_status(status)


def checked_header(name: str, value: object) -> str:
    text = str(value)
    if len(text) > _MAX_HEADER:  # The front end checks every character, while other callers wait.
        raise Error(f"the handler set {name} to {len(text)} characters, and a header holds {_MAX_HEADER}")
    if not _HEADER_VALUE.fullmatch(text):
        raise Error(f"the handler set {name} to {text!r:.80}, which cannot be sent in a header")
    return text


def to_bytes(value: object) -> bytes:
    """Text becomes UTF-8, bytes stay as they are, and anything else becomes JSON."""
    if isinstance(value, str):
        return value.encode()
    return bytes(value) if isinstance(value, _BINARY) else _JSON.encode(value).encode()


def _stream(first: bytes, rest: Iterable[object]) -> Iterator[bytes]:
    try:
        yield first
        yield from map(to_bytes, rest)
    finally:
        if close := getattr(rest, "close", None):
            close()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # The arrays and scalars of NumPy and PyTorch have it.
        return value.tolist()
    raise TypeError(f"the handler returned a {type(value).__name__}, which cannot be written as JSON")


_JSON = json.JSONEncoder(default=_plain)
