"""The latest requests that an instance has answered well. They stay in its memory, for the replay gate."""

from collections import deque

from mms.core.units import MIB
from mms.ipc.messages import Request, Response
from mms.ipc.samples import Sample, status_of, unpack

_COUNT = 8
_LARGE_BYTES = 4 * MIB  # It keeps one of up to this size, besides those that fit in as much together.


class RecentRequests:
    def __init__(self) -> None:
        self._small: deque[Sample] = deque(maxlen=_COUNT)
        self._large: deque[Sample] = deque(maxlen=1)

    def add(self, request: Request, response: Response) -> None:
        if type(response.body) is bytes and status_of(request, response) < 300:
            reply = Response(response.body, response.content_type, response.status, response.headers)
            self._keep(Sample(request, reply), len(request.body) + len(response.body))

    def add_streamed(self, request: Request) -> None:
        self._keep(Sample(request, None), len(request.body))

    def exchange(self, handed_over: bytes) -> bytes:
        """Take those of an instance that this one follows, and give all."""
        for each in unpack(handed_over):
            self._keep(each, len(each.request.body) + len(each.reply.read() if each.reply else b""))
        return b"".join(each.pack() for each in (*self._large.copy(), *self._small.copy()))

    def _keep(self, sample: Sample, size: int) -> None:
        if size <= _LARGE_BYTES:
            (self._small if size <= _LARGE_BYTES // _COUNT else self._large).append(sample)
