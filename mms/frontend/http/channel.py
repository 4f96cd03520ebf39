"""A client's socket, and how long the server will wait for it."""

import contextlib
import math
import struct
from _socket import MSG_PEEK, SHUT_WR, SO_LINGER, SOL_SOCKET, socket
from time import monotonic
from typing import Any

import gevent
from gevent import getcurrent

BLOCK = 64 * 1024
SLOWEST_BYTES_PER_S = 1024
_LINGER_SILENCE_S = 2.0
_READ, _WRITE = 1, 2


class Channel:
    """Waits start no timers: the worker calls `wake_if_late` on every channel a few times a second.

    Every read and write raises TimeoutError once the client has used up its allowance, and a read
    raises ConnectionError when no more will come. Only time spent waiting for the client counts.
    """

    def __init__(self, sock: socket, timeout: float) -> None:
        self.socket, self.timeout = sock, timeout
        self.buffer = bytearray()  # These bytes are received and not yet taken.
        self._hub = gevent.get_hub()
        self._readable = self._hub.loop.io(sock.fileno(), _READ)
        self._waiter: Any = None
        self._is_reading = False  # The waiter waits for bytes to read.
        self._deadline = self._quota = math.inf
        self._wait_left_s = timeout

    def allow(self, seconds: float) -> None:
        """From now on, wait this long in all."""
        self._wait_left_s, self._quota = seconds, math.inf

    def allow_transfer(self) -> None:
        """From now on, wait for as long as bytes move at the slowest rate or better."""
        self._wait_left_s, self._quota = self.timeout, self.timeout * SLOWEST_BYTES_PER_S

    def wake_if_late(self, now: float) -> None:
        if now >= self._deadline:
            self.interrupt()

    def interrupt(self) -> None:
        """End the present wait as if its time were up. Bytes that have arrived are still read."""
        self._wait_left_s = 0.0
        if self._waiter:
            self._hub.loop.run_callback(self._wake, self._waiter)

    def read_ready(self) -> None:
        """Take what has already arrived. A new connection's request usually has, which saves watching it."""
        try:  # noqa: SIM105
            self.buffer += self.socket.recv(BLOCK)
        except BlockingIOError:
            pass

    def await_request(self, idle_s: float) -> None:
        """Wait this long for a request's first bytes."""
        self._wait_left_s, self._quota = idle_s, math.inf
        self.buffer += self._receive(BLOCK)

    def take(self, size: int) -> bytes:
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        return data

    def read_line(self, limit: int) -> bytes | None:
        """The next line with its ending, or None if it is longer than `limit`."""
        while not (end := self.buffer.find(b"\n", 0, limit) + 1):
            if len(self.buffer) >= limit:
                return None
            self.buffer += self._receive(BLOCK)
        return self.take(end)

    def read(self, most: int) -> bytes:
        return self.take(most) if self.buffer else self._receive(most)

    def send(self, data: bytes | memoryview) -> None:
        while True:
            try:
                sent = self.socket.send(data)
            except BlockingIOError:
                sent = 0
            self._quota -= sent
            if self._quota <= 0:
                self.allow_transfer()
            if sent == len(data):
                return
            data = memoryview(data)[sent:]
            writable = self._hub.loop.io(self.socket.fileno(), _WRITE)
            writable.start(getcurrent().switch)
            try:
                self._wait()
            finally:
                writable.close()

    def has_left(self) -> bool:
        try:
            return not self.socket.recv(1, MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def linger(self) -> None:
        """Discard what the client still sends: closing on unread bytes would destroy the answer."""
        self.socket.shutdown(SHUT_WR)
        end = monotonic() + self.timeout
        with contextlib.suppress(OSError):
            while (left := end - monotonic()) > 0:
                self.allow(min(left, _LINGER_SILENCE_S))
                self._receive(16 * BLOCK)

    def reset_on_close(self) -> None:
        self.socket.setsockopt(SOL_SOCKET, SO_LINGER, struct.pack("ii", 1, 0))

    def close(self) -> None:
        self._readable.close()
        self.socket.close()

    def _receive(self, most: int) -> bytes:
        while True:
            # Waiting first saves a read that would fail, and gives every other client a turn.
            if not self._readable.active:
                self._readable.start(self._on_readable)
            self._is_reading = True
            self._wait()
            try:
                data = self.socket.recv(most)
            except BlockingIOError:
                continue
            if not data:
                raise ConnectionError("the client closed the connection")
            self._quota -= len(data)
            if self._quota <= 0:
                self.allow_transfer()
            return data

    def _on_readable(self) -> None:
        """The watcher stays on between reads, because starting it costs a system call."""
        if self._is_reading:
            self._waiter.switch()
        else:
            self._readable.stop()

    def _wait(self) -> None:
        began = monotonic()
        try:
            if self._wait_left_s <= 0:
                raise TimeoutError
            self._deadline, self._waiter = began + self._wait_left_s, getcurrent()
            self._hub.switch()
        finally:
            self._deadline, self._waiter, self._is_reading = math.inf, None, False
        self._wait_left_s -= monotonic() - began

    def _wake(self, waiter: Any) -> None:
        if self._waiter is waiter:
            waiter.switch()
