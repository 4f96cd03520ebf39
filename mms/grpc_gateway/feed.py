"""A caller's stream of messages, on its way to an instance."""

import contextlib
import itertools
import os
import socket
import threading
from collections.abc import Iterator

import grpc

from mms.ipc.frames import Channel
from mms.ipc.paths import Paths

_POLL_S = 0.5
_numbers = itertools.count()


class Feed:
    """A socket that the instance which runs the call connects to. Entering gives its path.

    No message is read before then, so a call that has not started can still go to another instance.
    It takes one connection, because what has been read cannot be repeated.
    """

    def __init__(self, paths: Paths, messages: Iterator[bytes]) -> None:
        self._path, self._messages = paths.run / f"feed-{os.getpid()}-{next(_numbers)}", messages
        self._connection: socket.socket | None = None
        self._is_over = False

    def __enter__(self) -> str:
        listener = socket.create_server(str(self._path), family=socket.AF_UNIX)
        listener.settimeout(_POLL_S)
        threading.Thread(target=self._pump, args=(listener,), daemon=True).start()
        return str(self._path)

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._path.unlink(missing_ok=True)
        if self._connection:
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)  # This frees an instance that waits for more.

    def _pump(self, listener: socket.socket) -> None:
        with listener:
            while not self._connection and not self._is_over:
                with contextlib.suppress(TimeoutError):
                    self._connection, _ = listener.accept()
        if not self._connection:
            return
        with self._connection, contextlib.suppress(OSError, grpc.RpcError):
            channel = Channel(self._connection)
            if not self._is_over:
                for message in self._messages:
                    channel.send({"more": True}, message)
                channel.send({})
