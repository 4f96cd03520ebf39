"""Writes every response of the front end."""

import functools
import re
import time
from collections.abc import Callable, Iterator
from email.utils import formatdate
from http import HTTPStatus

import gevent

from mms.core.errors import Error
from mms.frontend.http import request_ids
from mms.frontend.http.channel import BLOCK, Channel
from mms.frontend.http.request import HttpRequest
from mms.ipc.messages import FRAMING_HEADERS, TOKEN, Response

_NAME = re.compile(TOKEN)
_CONTROL = re.compile(r"[^\t\x20-\x7e\x80-\xff]")
_OURS = FRAMING_HEADERS | {"content-type", "date", request_ids.HEADER}
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n" for each in HTTPStatus if each >= 200}


class ClientGone(Exception):
    """The client left or stopped reading. It stands apart from an application's own OSError."""


class ResponseWriter:
    """One for each connection. A head leaves with the first bytes of its body, so an error can replace it."""

    def __init__(self, channel: Channel, may_keep_alive: Callable[[HttpRequest], bool]) -> None:
        self._channel, self._may_keep_alive = channel, may_keep_alive
        self.begun = False  # Some of the latest response has been sent.

    def write(self, request: HttpRequest, response: Response) -> bool:
        """Returns whether the connection stays open. Raises ClientGone, Error or what a stream raises."""
        self.begun = False
        body = response.body
        if not isinstance(body, bytes):
            try:
                return self._write_stream(request, response, body)
            finally:
                if close := getattr(body, "close", None):
                    close()
        head = _first_lines(request, response)
        if response.status in (204, 304):
            body = b""
        elif request.method == "HEAD":
            length = int((response.headers or {}).get("content-length", len(body)))
            head, body = f"{head}content-length: {length}\r\n", b""
        else:
            head = f"{head}content-length: {len(body)}\r\n"
        keep_alive = self._may_keep_alive(request)
        self._send(head.encode("latin-1") + _last_lines(int(time.time()), keep_alive), body)
        return keep_alive

    def _write_stream(self, request: HttpRequest, response: Response, chunks: Iterator[bytes]) -> bool:
        """A stream that breaks is left visibly unfinished."""
        lines = _first_lines(request, response)
        chunks = filter(None, chunks)
        data = next(chunks, b"")
        has_body = request.method != "HEAD" and response.status not in (204, 304)
        ends_by_closing = has_body and request.is_http_10
        keep_alive = not ends_by_closing and self._may_keep_alive(request)
        if has_body and not ends_by_closing:
            lines += "Transfer-Encoding: chunked\r\n"
        head = lines.encode("latin-1") + _last_lines(int(time.time()), keep_alive)
        try:
            while data and has_body:
                if ends_by_closing:
                    self._send(head, data)
                else:
                    self._send(b"%b%x\r\n" % (head, len(data)), data, b"\r\n")
                gevent.sleep(0)  # A stream that never waits must not hold up other clients.
                head, data = b"", next(chunks, b"")
        except BaseException:
            if ends_by_closing:
                self._channel.reset_on_close()  # A plain close would pass for the body's end.
            raise
        self._send(head, b"0\r\n\r\n" if has_body and not ends_by_closing else b"")
        return keep_alive

    def _send(self, before: bytes, data: bytes, after: bytes = b"") -> None:
        channel = self._channel
        if not self.begun:
            self.begun = True
            channel.allow_transfer()
        try:
            if len(data) <= BLOCK:
                channel.send(before + data + after)
            else:
                for part in filter(None, (before, data, after)):
                    channel.send(part)
        except OSError:
            channel.reset_on_close()  # Otherwise the kernel would go on holding what is unsent.
            raise ClientGone from None


def _first_lines(request: HttpRequest, response: Response) -> str:
    """The status line, the request's id, and the headers that the application chose."""
    status = _STATUS_LINES.get(response.status) or _unusual_status_line(response.status)
    lines = status + _field("content-type", response.content_type or "application/octet-stream")
    if request.id:
        lines += f"{request_ids.HEADER}: {request.id}\r\n"
    if response.headers:
        for name, value in response.headers.items():
            lines += _own_field(name, value)
    return lines


@functools.lru_cache(64)  # Every reply of a model with versions has the same header.
def _own_field(name: str, value: str) -> str:
    if not _NAME.fullmatch(name):
        raise Error("The response has a header whose name HTTP does not allow.")
    return "" if name in _OURS else _field(name, value)


def _field(name: str, value: str) -> str:
    if not (value.isascii() and value.isprintable()) and _CONTROL.search(value):
        raise Error(f"The response header {name} has a character that HTTP does not allow.")
    return f"{name}: {value}\r\n"


def _unusual_status_line(status: int) -> str:
    if not 200 <= status <= 999:
        raise Error(f"The response has an invalid status: {status!r}")
    return f"HTTP/1.1 {status} Unknown\r\n"


@functools.lru_cache(2)
def _last_lines(second: int, keep_alive: bool) -> bytes:
    connection = "keep-alive" if keep_alive else "close"
    return f"Date: {formatdate(second, usegmt=True)}\r\nConnection: {connection}\r\n\r\n".encode()
