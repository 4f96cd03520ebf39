"""The latest requests that an instance has answered well. They stay in its memory, for the replay gate."""

from collections import deque

from mms.core.units import MIB
from mms.ipc.messages import Request, Response
from mms.ipc.samples import Sample

_COUNT = 8
_LARGE_BYTES = 4 * MIB  # It keeps one of up to this size, besides those that fit in as much together.


class RecentRequests:
    def __init__(self) -> None:
        self._small: deque[tuple[Request, Response]] = deque(maxlen=_COUNT)
        self._large: deque[tuple[Request, Response]] = deque(maxlen=1)

    def add(self, request: Request, response: Response) -> None:
        if type(response.body) is bytes and response.status < 300:
            size = len(request.body) + len(response.body)
            if size <= _LARGE_BYTES:
                reply = Response(response.body, response.content_type, response.status, response.headers)
                (self._small if size <= _LARGE_BYTES // _COUNT else self._large).append((request, reply))

    def pack(self) -> bytes:
        return b"".join(Sample(*each).pack() for each in (*self._large.copy(), *self._small.copy()))
