"""The wire format between our processes: two lengths, a JSON header and an opaque body."""

import socket
import struct
from collections.abc import Iterator
from typing import Any, Self, TypeAlias

import orjson

Header: TypeAlias = dict[str, Any]

PREFIX = struct.Struct("<II")
MAX_HEADER_BYTES = 64 * 2**20
_START = PREFIX.size
_READ_BYTES = 64 * 1024


class FrameError(ConnectionError):
    """The peer closed the connection, or sent something that is not a frame."""


def pack_head(header: Header, body_size: int = 0) -> bytes:
    encoded = orjson.dumps(header)
    return PREFIX.pack(len(encoded), body_size) + encoded


def unpack_sizes(data: bytes) -> tuple[int, int]:
    header_size, body_size = PREFIX.unpack_from(data)
    if header_size > MAX_HEADER_BYTES:
        raise FrameError(f"a frame announces a header of {header_size} bytes")
    return header_size, body_size


def unpack_header(data: bytes) -> Header:
    try:
        header = orjson.loads(data)
    except ValueError:
        header = None
    if not isinstance(header, dict):
        raise FrameError("a frame's header is not a JSON object")
    return header


def pack(header: Header, body: bytes = b"") -> bytes:
    return pack_head(header, len(body)) + body


def unpack(data: bytes) -> Iterator[tuple[Header, bytes]]:
    """The frames that lie one after another in `data`."""
    end = 0
    while end < len(data):
        start = end + PREFIX.size
        header_size, body_size = unpack_sizes(data[end:start])
        middle = start + header_size
        end = middle + body_size
        yield unpack_header(data[start:middle]), data[middle:end]


class Channel:
    """Frames over a blocking (or gevent) stream socket. Raises OSError when that fails."""

    __slots__ = ("_unread", "socket")

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self._unread = b""

    @classmethod
    def connect(cls, path: str, timeout: float | None) -> Self:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(timeout)
            connection.connect(path)
        except BaseException:
            connection.close()
            raise
        return cls(connection)

    def send(self, header: Header, body: bytes = b"") -> None:
        if len(body) <= _READ_BYTES:
            encoded = orjson.dumps(header)
            self._write(PREFIX.pack(len(encoded), len(body)) + encoded + body)
        else:
            self._write(pack_head(header, len(body)))
            self._write(body)

    def wait(self) -> None:
        """Block until a frame starts to arrive. Unlike `receive`, it can be repeated after a timeout."""
        if not self._unread:
            self._unread = self._read(_READ_BYTES)

    def receive(self) -> tuple[Header, bytes]:
        header, body, size = self.receive_start(_READ_BYTES)
        return header, body if len(body) == size else self.receive_rest(body, size)

    def receive_start(self, read_bytes: int) -> tuple[Header, bytes, int]:
        """A frame's header, as much of its body as came with that, and the body's size."""
        data = self._unread or self._read(read_bytes)
        while len(data) < _START:
            data += self._read(read_bytes)
        header_size, body_size = unpack_sizes(data)
        start = _START + header_size
        while len(data) < start:
            data += self._read(_READ_BYTES)
        end = start + body_size
        self._unread = data[end:]
        return unpack_header(data[_START:start]), data[start:end], body_size

    def receive_rest(self, start: bytes, size: int) -> bytes:
        """The whole body. Memory grows with what arrives, not with what the prefix announces."""
        parts, missing = [start], size - len(start)
        while missing:
            parts.append(self._read(min(missing, 2**20)))
            missing -= len(parts[-1])
        return b"".join(parts)

    def close(self) -> None:
        self.socket.close()

    def _write(self, data: bytes) -> None:
        self.socket.sendall(data)

    def _read(self, size: int) -> bytes:
        if not (data := self.socket.recv(size)):
            raise FrameError("the connection was closed")
        return data
