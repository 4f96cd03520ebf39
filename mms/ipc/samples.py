"""A request with the reply that it got, on its way to another version, and what that version made of it."""

from collections.abc import Iterator
from typing import NamedTuple

import orjson

from mms.catalog import COMPARE, OWN_GRPC
from mms.core.errors import Code, http_status
from mms.ipc import frames
from mms.ipc.messages import NOT_TRAFFIC, Request, Response


class Sample(NamedTuple):
    request: Request
    reply: Response | None  # A stream is not kept.

    def pack(self) -> bytes:
        request, reply = self
        header = {
            "request": (request.headers, request.query, request.method, request.path, request.operation),
            "version": request.version_name,
            "reply": reply and (reply.content_type, reply.status, reply.headers),
            "size": len(request.body),
        }
        return frames.pack(header, request.body + (reply.read() if reply else b""))

    def for_version(self, version: int | None, deadline: float) -> Request:
        """The reply to this request is a Verdict."""
        return internal_request(COMPARE, self.pack(), deadline, version)


def internal_request(operation: str, body: bytes, deadline: float, version: int | None = None) -> Request:
    """It is neither counted nor kept as a recent request."""
    return Request(
        body,
        operation=operation,
        deadline=deadline,
        version=version,
        version_name=NOT_TRAFFIC,
        may_copy=False,
    )


def status_of(request: Request, response: Response) -> int:
    """A model's own gRPC service gives its status in the last frame of the body."""
    if request.operation != OWN_GRPC or not isinstance(response.body, bytes):
        return response.status
    codes = [header["code"] for header, _ in frames.unpack(response.body) if "code" in header]
    return http_status(Code(codes[-1])) if codes else response.status


def unpack(records: bytes) -> Iterator[Sample]:
    for header, bodies in frames.unpack(records):
        request = Request(bodies[: header["size"]], *header["request"])
        request.version_name = header["version"]
        yield Sample(
            request, Response(bodies[header["size"] :], *header["reply"]) if header["reply"] else None
        )


class Verdict(NamedTuple):
    """It holds nothing of the request, so it may be logged and stored."""

    status: int
    was_compared: bool = False
    has_same_shape: bool = True
    has_same_text: bool = True  # This covers all that is no number.
    difference: float = 0.0  # This is the largest between two numbers.

    def pack(self) -> bytes:
        return orjson.dumps(tuple(self))

    @classmethod
    def unpack(cls, data: bytes) -> "Verdict":
        return cls(*orjson.loads(data))

    def disagreement(self, tolerance: float) -> str | None:
        if not self.has_same_shape:
            return "its reply has another shape"
        if not self.has_same_text:
            return "its reply has another label or text"
        if self.difference > tolerance:
            return f"its reply differs by {self.difference:.3g}, and replay_tolerance is {tolerance:g}"
        return None
