"""A port whose server starts with its first connection.

An idle gRPC server wakes 15 times a second, which across hundreds of models adds up to much of a core.
gRPC cannot take over a socket that is already listening, so it gets a Unix one, and bytes are relayed.
"""

import contextlib
import socket
import sys
import threading
import time
from collections.abc import Callable

_RETRY_S = 0.5


class OnDemand:
    def __init__(self, address: tuple[str, int], path: str, start: Callable[[], object]) -> None:
        """`start` must serve at `path`. Raises OSError if the address is taken."""
        self._listener = socket.create_server(address, backlog=1024)
        self._path, self._start = path, start
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        has_started = False
        while True:
            try:
                with contextlib.ExitStack() as on_failure:
                    outer = on_failure.enter_context(self._listener.accept()[0])
                    if not has_started:
                        self._start()
                        has_started = True
                    threading.Thread(target=self._relay, args=(outer,), daemon=True).start()
                    on_failure.pop_all()
            except (OSError, RuntimeError) as error:  # A shortage of descriptors or threads may pass.
                print(f"The gRPC port could not take a connection: {error}", file=sys.stderr)
                time.sleep(_RETRY_S)

    def _relay(self, outer: socket.socket) -> None:
        with outer, contextlib.suppress(OSError, RuntimeError), socket.socket(socket.AF_UNIX) as inner:
            outer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            inner.connect(self._path)
            back = threading.Thread(target=_copy, args=(inner, outer), daemon=True)
            back.start()
            _copy(outer, inner)
            back.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    buffer = memoryview(bytearray(256 * 1024))
    with contextlib.suppress(OSError):
        while size := source.recv_into(buffer):
            target.sendall(buffer[:size])
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
