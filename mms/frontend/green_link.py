"""The front end's connection to an instance. gevent's own sockets cost a failed read and a timer per wait."""

import _socket
import socket
from collections.abc import Callable
from time import monotonic
from typing import Any, ClassVar, cast

import gevent
from gevent import getcurrent

from mms.client.link import CHECK_CALLER_S, Abandoned, Link, never
from mms.ipc.frames import FrameError, Header

_TICK_S = 0.05  # A deadline can be this late.
_READ, _WRITE = 1, 2


class GreenLink(Link):
    __slots__ = ("_caller_left", "_check_at", "_deadline", "_hub", "_readable", "_reader", "_writable")

    _waiting: ClassVar[dict["GreenLink", Any]] = {}  # The values are greenlets.
    _timer: ClassVar[Any] = None

    def __init__(self, connected: socket.socket) -> None:
        bare = _socket.socket(fileno=connected.detach())
        bare.setblocking(False)
        super().__init__(cast(socket.socket, bare))
        self._hub = gevent.get_hub()
        self._readable = self._hub.loop.io(bare.fileno(), _READ)
        self._writable = self._hub.loop.io(bare.fileno(), _WRITE)
        self._reader: Any = None
        self._deadline = self._check_at = 0.0
        self._caller_left: Callable[[], bool] = never
        if not GreenLink._timer:
            GreenLink._timer = self._hub.loop.timer(_TICK_S, _TICK_S, ref=False)
            GreenLink._timer.start(GreenLink._end_late_waits)

    def request(self, header: Header, body: bytes, deadline: float, caller_left: Callable[[], bool]) -> None:
        self._deadline, self._caller_left, self._check_at = deadline, caller_left, 0.0
        self.send(header, body)

    def reply(self, deadline: float, caller_left: Callable[[], bool]) -> tuple[Header, bytes]:
        self._deadline = deadline
        return self.receive()

    def close(self) -> None:
        self._readable.close()
        self._writable.close()
        self.socket.close()

    def _write(self, data: bytes) -> None:
        rest: bytes | memoryview = data
        while True:
            try:
                if (sent := self.socket.send(rest)) == len(rest):
                    return
                rest = memoryview(rest)[sent:]
            except BlockingIOError:
                pass
            self._waiting[self] = waiter = getcurrent()
            self._writable.start(waiter.switch)
            try:
                self._hub.switch()
            finally:
                self._writable.stop()
                del self._waiting[self]

    def _read(self, size: int) -> bytes:
        if not self._readable.active:
            self._readable.start(self._on_readable)
        while True:
            self._waiting[self] = self._reader = getcurrent()
            try:
                self._hub.switch()
            finally:
                self._reader = None
                del self._waiting[self]
            try:
                if data := self.socket.recv(size):
                    return data
            except BlockingIOError:
                continue
            raise FrameError("the connection was closed")

    def _on_readable(self) -> None:
        """The watcher stays on between requests, because starting it costs a system call."""
        if self._reader:
            self._reader.switch()
        else:
            self._readable.stop()

    @classmethod
    def _end_late_waits(cls) -> None:
        """Runs in the hub."""
        now = monotonic()
        for link in list(cls._waiting):
            if (waiter := cls._waiting.get(link)) is None:
                continue
            if now >= link._deadline:
                waiter.throw(TimeoutError("timed out"))
            elif now >= link._check_at:
                if link._check_at and link._caller_left():
                    waiter.throw(Abandoned())
                else:
                    link._check_at = now + CHECK_CALLER_S
