"""The instance's Unix socket, on which each connection carries one request at a time."""

import contextlib
import heapq
import os
import select
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any

from mms.ipc.frames import Channel, Header
from mms.ipc.messages import Request
from mms.system.processes import IS_LINUX

_MAY_BE_ABANDONED_AFTER_S = 0.25
_POLL_EVERY_S = 0.002  # An earlier request can come late, as when it has waited for this instance to start.
_QUEUED_BYTES = 8192  # The rest of a longer request stays in its socket until its turn.


@dataclass(slots=True)
class QueuedRequest:
    channel: Channel
    request_number: int
    sent: float
    request: Request


class RequestListener:
    """Gives requests in the order in which they reached the server, whichever process sent them.

    It is for one thread at a time.
    """

    def __init__(self, path: str, timeout_s: float) -> None:
        self._listener = socket.create_server(path, family=socket.AF_UNIX, backlog=4096)
        self._listener.setblocking(False)
        # The `selectors` module would double the cost of a wait.
        self._poller: Any = select.epoll() if IS_LINUX else select.poll()
        self._per_second = 1 if IS_LINUX else 1000
        self._poller.register(self._listener, select.POLLIN)
        self._channels: dict[int, Channel] = {}  # The keys are descriptors.
        self.queue: list[tuple[float, int]] = []  # This is a heap of arrival times with descriptors.
        self._starts: dict[int, tuple[Header, bytes, int]] = {}  # These are the queued frames, so far.
        self._next_poll = 0.0
        self._socket_timeout = _as_timeval(timeout_s)
        os.register_at_fork(after_in_child=self._close)

    def take(self, until: float | None = None) -> QueuedRequest | None:
        """The next request that someone still waits for, or None once `until` has passed."""
        queue = self.queue
        while True:
            now = monotonic()
            if not queue:
                self._poll(None if until is None else max(0.0, until - now) * self._per_second)
                if not queue:
                    if until is not None and monotonic() >= until:
                        return None
                    continue
            elif now >= self._next_poll:
                self._poll(0)
            descriptor = heapq.heappop(queue)[1]
            channel, (header, body, size) = self._channels[descriptor], self._starts.pop(descriptor)
            if len(body) < size:
                try:
                    body = channel.receive_rest(body, size)
                except OSError:
                    self._forget(descriptor)
                    continue
            sent = header["sent"]
            if now - sent < _MAY_BE_ABANDONED_AFTER_S or not _has_hung_up(channel.socket):
                return QueuedRequest(
                    channel, header["request_number"], sent, Request(body, *header["request"])
                )

    @contextlib.contextmanager
    def sending_within(self, channel: Channel, timeout_s: float | None) -> Iterator[None]:
        """Give each send another time limit, or none. Any thread may use this."""
        channel.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _as_timeval(timeout_s))
        try:
            yield
        finally:
            channel.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, self._socket_timeout)

    def _poll(self, timeout: float | None) -> None:
        """Queue every request that has been sent, since the order of ready sockets means nothing."""
        ready = self._poller.poll(timeout)
        for descriptor, _ in ready:
            if descriptor not in self._channels:
                self._accept_all()
                ready = self._poller.poll(0)
                break
        for descriptor, _ in ready:
            if descriptor not in self._starts and (channel := self._channels.get(descriptor)):
                try:
                    self._starts[descriptor] = start = channel.receive_start(_QUEUED_BYTES)
                except OSError:
                    self._forget(descriptor)
                else:
                    heapq.heappush(self.queue, (start[0]["arrived"], descriptor))
        self._next_poll = monotonic() + _POLL_EVERY_S

    def _accept_all(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except BlockingIOError:
                return
            connection.setblocking(True)  # A handler may have set a default timeout.
            # These are the kernel's timeouts, because Python's cost a poll before every call.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, self._socket_timeout)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, self._socket_timeout)
            self._poller.register(connection, select.POLLIN)
            self._channels[connection.fileno()] = Channel(connection)

    def _forget(self, descriptor: int) -> None:
        """Another thread may still be answering on the connection, so its last user closes it."""
        self._poller.unregister(descriptor)
        del self._channels[descriptor]

    def _close(self) -> None:
        """A fork that outlived the instance would otherwise hide its death from the senders."""
        self._listener.close()
        for channel in self._channels.values():
            channel.close()


def _as_timeval(timeout_s: float | None) -> bytes:
    return struct.pack("ll", 0 if timeout_s is None else int(timeout_s) + 1, 0)


def _has_hung_up(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
    except OSError:
        return True
