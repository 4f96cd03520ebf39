"""Reads HTTP/1.1 requests from one blocking connection."""

import io
import re
import socket
import zlib
from dataclasses import dataclass

from mms.core.errors import BadRequest, Error

_MAX_LINE_BYTES = 16 * 1024
_MAX_HEADERS = 100
_MAX_INFLATED_BYTES = 100 * 2**20
_READ_BYTES = 16 * 2**20  # Memory follows the bytes that arrive, and not the declared length.
_REQUEST_LINE = re.compile(r"([A-Z-]+) (\S+) HTTP/1\.([01])")
_CONTENT_LENGTH = re.compile(r"[0-9]{1,18}")
_CHUNK_SIZE = re.compile(r"([0-9A-Fa-f]{1,15})[ \t]*(?:;.*)?")


@dataclass(slots=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]  # The names are in lower case.
    body: bytes
    keep_alive: bool


def read_request(connection: socket.socket, stream: io.BufferedReader) -> Request:
    """Raise EOFError if the peer has left, and an `Error` if the stream cannot be followed any further."""
    line = _read_line(stream) or _read_line(stream)  # Some clients end a body with a spare line break.
    match = _REQUEST_LINE.fullmatch(line)
    if match is None:
        raise BadRequest(f"Malformed HTTP request line: {line[:200]}")
    method, target, minor_version = match.groups()
    headers = _read_headers(stream)
    if minor_version == "1" and headers.get("expect", "").lower() == "100-continue":
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = _read_body(stream, headers)
    if headers.get("content-encoding", "").lower() == "gzip":
        body = _inflate(body)
    options = headers.get("connection", "").lower()
    keep_alive = "close" not in options if minor_version == "1" else "keep-alive" in options
    return Request(method, target, headers, body, keep_alive)


def _read_line(stream: io.BufferedReader) -> str:
    line = stream.readline(_MAX_LINE_BYTES)
    if not line.endswith(b"\n"):
        if len(line) < _MAX_LINE_BYTES:
            raise EOFError
        raise Error(f"An HTTP line is longer than {_MAX_LINE_BYTES} bytes", 431)
    return line.rstrip(b"\r\n").decode(errors="replace")


def _read_headers(stream: io.BufferedReader) -> dict[str, str]:
    headers: dict[str, str] = {}
    for _ in range(_MAX_HEADERS + 1):
        line = _read_line(stream)
        if not line:
            return headers
        name, colon, value = line.partition(":")
        if not colon or name != name.strip():
            raise BadRequest(f"Malformed HTTP header: {line[:200]}")
        name, value = name.lower(), value.strip()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    raise Error(f"The request has more than {_MAX_HEADERS} headers", 431)


def _read_body(stream: io.BufferedReader, headers: dict[str, str]) -> bytes:
    if "transfer-encoding" in headers:
        if headers["transfer-encoding"].lower() != "chunked":
            raise Error(f"Unsupported Transfer-Encoding: {headers['transfer-encoding']}", 501)
        return _read_chunks(stream)
    length = headers.get("content-length", "0")
    if not _CONTENT_LENGTH.fullmatch(length):
        raise BadRequest(f"Malformed Content-Length: {length}")
    return _read_exactly(stream, int(length))


def _read_chunks(stream: io.BufferedReader) -> bytes:
    body = bytearray()
    while match := _CHUNK_SIZE.fullmatch(_read_line(stream)):
        size = int(match[1], 16)
        if not size:
            _read_headers(stream)  # The trailers are dropped.
            return bytes(body)
        body += _read_exactly(stream, size)
        if _read_line(stream):
            break
    raise BadRequest("Malformed chunk in the request body")


def _read_exactly(stream: io.BufferedReader, size: int) -> bytes:
    pieces = []
    while size:
        piece = stream.read(min(size, _READ_BYTES))
        if not piece:
            raise EOFError
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def _inflate(body: bytes) -> bytes:
    """Corrupt or oversized data counts as an empty body, as it does in TF Serving."""
    inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        inflated = inflater.decompress(body, _MAX_INFLATED_BYTES + 1)
    except zlib.error:
        return b""
    return inflated if inflater.eof and len(inflated) <= _MAX_INFLATED_BYTES else b""
