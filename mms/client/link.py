"""A connection to an instance, on which every wait has a deadline."""

import time
from collections.abc import Callable

from mms.core.errors import Error
from mms.ipc.frames import Channel, Header

CHECK_CALLER_S = 1.0


def never() -> bool:
    """The `caller_left` of a sender that always waits for its reply."""
    return False


class Abandoned(Error):
    def __init__(self) -> None:
        super().__init__("The caller went away.", 499)


class Link(Channel):
    """For threads. Waits raise TimeoutError, or Abandoned once `caller_left` says so."""

    __slots__ = ()

    def request(self, header: Header, body: bytes, deadline: float, caller_left: Callable[[], bool]) -> None:
        self.socket.settimeout(max(deadline - time.monotonic(), 0.001))
        self.send(header, body)

    def reply(self, deadline: float, caller_left: Callable[[], bool]) -> tuple[Header, bytes]:
        while (left := deadline - time.monotonic()) > 0:
            self.socket.settimeout(min(left, CHECK_CALLER_S))
            try:
                self.wait()
            except TimeoutError:
                if caller_left():
                    raise Abandoned from None
            else:
                self.socket.settimeout(left)
                return self.receive()
        raise TimeoutError("timed out")
