"""Where a request's body ends: after its Content-Length, or after its last chunk."""

import contextlib
import re

import gevent

from mms.core.errors import BadRequest, Error
from mms.frontend.http.channel import BLOCK, SLOWEST_BYTES_PER_S, Channel
from mms.frontend.http.head import MAX_FIELD, Head, read_fields
from mms.ipc.messages import TOKEN

_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})(?:[ \t]*;[^\r\n\0]*)?\r\n")
_TRAILER = re.compile(
    rf"(?:(?!(?:host|content-length|transfer-encoding):){TOKEN}:[^\r\n\0]*)?\r\n".encode(), re.IGNORECASE
)
_LAST_CHUNK_TIMEOUT_S = 0.1
_CHUNKS_PER_TURN = 256


def body_length(head: Head) -> int | None:
    """None for a chunked body. Framing that a proxy might read another way is refused."""
    headers = head.headers
    if "transfer-encoding" not in headers:
        length = headers.get("content-length", "0")
        if not length.isdecimal() or len(length) > 20:
            raise BadRequest("The Content-Length header is not a valid length.")
        return int(length)
    if "content-length" in headers or head.is_http_10:
        raise BadRequest("Transfer-Encoding cannot be used with Content-Length or with HTTP/1.0.")
    if headers["transfer-encoding"].lower() != "chunked":
        raise BadRequest("The Transfer-Encoding header can only be chunked.")
    return None


class BodyStream:
    """A body that has yet to arrive."""

    def __init__(self, channel: Channel, length: int | None, *, awaits_continue: bool) -> None:
        self._channel, self._awaits_continue = channel, awaits_continue
        self._more_chunks = length is None
        self._left = length or 0  # This counts the body's bytes, or those of the present chunk.
        self._chunks = 0
        self._has_failed = False

    @property
    def finished(self) -> bool:
        return not (self._left or self._more_chunks)

    def read(self, most: int) -> bytes:
        """Some bytes, or none at the end. Raises Error if the body is malformed, cut short or slow."""
        self._has_failed = True
        try:
            data = self._read(most)
        except TimeoutError:
            raise Error(
                f"The request body stalled, or came at under {SLOWEST_BYTES_PER_S} bytes a second, "
                f"for {self._channel.timeout:g} s (--client-timeout).",
                408,
            ) from None
        except OSError as error:
            raise BadRequest(f"The request body is incomplete: {error}.") from None
        self._has_failed = False
        return data

    def can_skip(self) -> bool:
        """Whether what is unread is little enough to drop, so that the connection can be used again."""
        if self._has_failed or self._awaits_continue:
            return False
        if self._more_chunks:  # Only reading tells how much is left.
            self._channel.allow(_LAST_CHUNK_TIMEOUT_S)
            self.skip()
            return self.finished
        return self._left <= BLOCK

    def skip(self) -> None:
        room = BLOCK + 1
        with contextlib.suppress(Error):
            while room and (data := self.read(room)):
                room -= len(data)

    def _read(self, most: int) -> bytes:
        if self._awaits_continue:
            self._awaits_continue = False
            self._channel.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._more_chunks and not self._left:
            self._start_chunk()
        if not self._left:
            return b""
        data = self._channel.read(min(most, self._left))
        self._left -= len(data)
        return data

    def _start_chunk(self) -> None:
        if self._chunks and self._channel.read_line(2) != b"\r\n":
            raise BadRequest("The request body is malformed: a chunk is longer than its stated size.")
        if not (size := _CHUNK_SIZE.fullmatch(self._channel.read_line(MAX_FIELD) or b"")):
            raise BadRequest("The request body is malformed: a chunk does not start with its size.")
        self._left = int(size[1], 16)
        self._chunks += 1
        if not self._chunks % _CHUNKS_PER_TURN:
            gevent.sleep(1e-6)  # One read can hold thousands of chunks, and sleep(0) may not poll sockets.
        if not self._left:
            if not all(map(_TRAILER.fullmatch, read_fields(self._channel))):
                raise BadRequest("The request body is malformed: it has an invalid trailer.")
            self._more_chunks = False
