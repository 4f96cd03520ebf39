"""A request as the application gets it: a parsed head, and a body that is read on demand."""

import io
import zlib
from collections.abc import Callable

from mms.core.errors import BadRequest, Error, TooLarge, UnsupportedMediaType
from mms.core.units import MIB
from mms.frontend.http import request_ids
from mms.frontend.http.budget import BodyBudget, Reservation
from mms.frontend.http.channel import BLOCK, Channel
from mms.frontend.http.framing import BodyStream, body_length
from mms.frontend.http.head import Head

_MAX_READ = 256 * 1024
_WINDOW_BITS = {"gzip": 31, "deflate": 15}
_GZIP_READ = 16 * 1024  # It is small, because the end of each gzip member copies the rest of the input.


class HttpRequest(Head):
    """Whoever makes it calls `release`, once the application no longer holds the body."""

    __slots__ = ("_body", "_budget", "_length", "_reservation", "channel", "has_token", "id", "stream")

    def __init__(self, channel: Channel, budget: BodyBudget) -> None:
        Head.__init__(self)
        self.channel, self._budget = channel, budget
        self.id = ""  # It is set once the head is read.
        self.has_token = False  # The access check sets this.
        self.stream: BodyStream | None = None  # This is None if the whole body came with the head.
        self._body = b""
        self._reservation: Reservation | None = None

    def receive(self) -> None:
        """Read the head, and find how the body is framed. Raises Error, or OSError if the client has gone."""
        channel = self.channel
        channel.allow(channel.timeout)
        try:
            self.read(channel)
        except TimeoutError:
            cause = f"The request's headers took longer than {channel.timeout:g} s (--client-timeout)."
            raise Error(cause, 408) from None
        self.id = request_ids.assign(self.headers)
        self._length = length = body_length(self)
        expects = "expect" in self.headers
        if expects and self.headers["expect"].lower() != "100-continue":
            raise Error("The Expect header can only be 100-continue.", 417)
        if length is not None and length <= len(channel.buffer):
            self._body = channel.take(length)
        else:
            channel.allow_transfer()
            awaits_continue = expects and not self.is_http_10 and not channel.buffer
            self.stream = BodyStream(channel, length, awaits_continue=awaits_continue)

    def read_body(self, limit: int, owner: str = "") -> bytes:
        """The whole body, inflated if it is compressed, with the headers changed to match. Call it once.

        It may wait for the worker's budget, where it counts as `owner`'s. Raises Error.
        """
        length, stream = self._length, self.stream
        if length is not None and length > limit:
            raise _too_large(limit)
        if "content-encoding" in self.headers and (packing := _packing(self.headers.pop("content-encoding"))):
            buffer = _Buffer(limit, lambda size: self._reserve(owner, size, 0))
            _inflate(stream.read if stream else io.BytesIO(self._body).read, buffer, limit, packing)
            body = buffer.finish()
            if length is not None:
                self.headers["content-length"] = str(len(body))
            return body
        if not stream:
            return self._body
        first = stream.read(min(BLOCK, limit))
        if stream.finished:
            return first
        buffer = _Buffer(length or limit, lambda size: self._reserve(owner, size, length or 0))
        buffer.write(first)
        while data := stream.read(buffer.room()):
            buffer.write(data)
        return buffer.finish()

    @property
    def waited_s(self) -> float:
        """How long the body has waited for the budget."""
        return self._reservation.waited_s if self._reservation else 0.0

    def release(self) -> None:
        if self._reservation:
            self._budget.resize(self._reservation, 0)

    def _reserve(self, owner: str, size: int, expected: int) -> None:
        self._reservation = self._reservation or self._budget.open(owner, expected)
        self._budget.resize(self._reservation, size)


class _Buffer:
    """Reserves memory in doubling steps before it is used. The first block is the connection's own."""

    def __init__(self, limit: int, reserve: Callable[[int], None]) -> None:
        self._limit, self._reserve = limit, reserve
        self._data = io.BytesIO()  # Unlike joined parts, it gives its bytes without a second copy.
        self._allowed = min(BLOCK, limit + 1)

    def room(self) -> int:
        """How much may be written next, which is at least one byte."""
        if (size := self._data.tell()) >= self._allowed:
            self._allowed = min(2 * size, self._limit + 1)
            self._reserve(self._allowed)
        return min(self._allowed - size, _MAX_READ)

    def write(self, data: bytes) -> None:
        self._data.write(data)
        if self._data.tell() > self._limit:
            raise _too_large(self._limit)

    def finish(self) -> bytes:
        if self._allowed > BLOCK:
            self._reserve(self._data.tell())
        return self._data.getvalue()


def _packing(header: str) -> str | None:
    if (encoding := header.lower()) not in ("gzip", "x-gzip", "deflate", "identity", ""):
        raise UnsupportedMediaType(f"Unsupported Content-Encoding: {encoding}. Send gzip, or none.")
    return None if encoding in ("identity", "") else encoding.removeprefix("x-")


def _inflate(read: Callable[[int], bytes], buffer: _Buffer, limit: int, packing: str) -> None:
    inflater, received = zlib.decompressobj(_WINDOW_BITS[packing]), 0
    while data := read(_GZIP_READ):
        if (received := received + len(data)) > limit:
            raise _too_large(limit)
        while data:
            if inflater.eof:
                inflater = zlib.decompressobj(_WINDOW_BITS[packing])
            try:
                buffer.write(inflater.decompress(data, buffer.room()))
            except zlib.error as error:
                raise BadRequest(f"The request body is not valid {packing}: {error}") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if received and not inflater.eof:
        raise BadRequest(f"The request body is not valid {packing}: it is cut short")


def _too_large(limit: int) -> TooLarge:
    return TooLarge(f"The request body is larger than the limit of {limit / MIB:.4g} MiB (--max-body-mb).")
