"""The latest requests that an instance has answered well. They stay in its memory, for the replay gate."""

from collections import deque
from typing import TypeAlias

from mms.catalog import OWN_GRPC
from mms.core.units import MIB
from mms.ipc.messages import Request, Response
from mms.ipc.samples import Sample, status_of, unpack

_COUNT = 8
_LARGE_BYTES = 4 * MIB  # It keeps one of up to this size, besides those that fit in as much together.


# A request is kept with the fields of its reply. This runs for every request, and a tuple is the cheapest.
_Kept: TypeAlias = tuple[Request, tuple[bytes, str | None, int, dict[str, str] | None] | None]


class RecentRequests:
    def __init__(self) -> None:
        self._small: deque[_Kept] = deque(maxlen=_COUNT)
        self._large: deque[_Kept] = deque(maxlen=1)

    def add(self, request: Request, reply: Response | None) -> None:
        """A reply that streams is given as None."""
        size, fields = len(request.body), None
        if reply:
            status = status_of(request, reply) if request.operation == OWN_GRPC else reply.status
            if status >= 300 or type(body := reply.body) is not bytes:
                return
            size, fields = size + len(body), (body, reply.content_type, reply.status, reply.headers)
        if size <= _LARGE_BYTES:
            (self._small if size <= _LARGE_BYTES // _COUNT else self._large).append((request, fields))

    def exchange(self, handed_over: bytes) -> bytes:
        """Take those of an instance that this one follows, and give all."""
        for each in unpack(handed_over):
            self.add(*each)
        kept = (*self._large.copy(), *self._small.copy())
        return b"".join(
            Sample(request, Response(*reply) if reply else None).pack() for request, reply in kept
        )
