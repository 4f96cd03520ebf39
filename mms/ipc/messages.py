"""A request to a model and its response, as every process sees them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import orjson

from mms.catalog import INVOKE

JSON = "application/json"
BATCH_ID = "x-batch-id"  # A job's requests have this header.
NOT_TRAFFIC = ""  # A request with this `version_name` is left out of an instance's metrics.
TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"  # A header's name must match this.
# The front end frames each response, and a handler's word on that could only contradict it.
FRAMING_HEADERS = frozenset(
    {"connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade"}
)


@dataclass(slots=True)
class Request:
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)  # The names are in lower case.
    query: str = ""
    method: str = "POST"
    path: str = ""  # This is the path or the gRPC method that the caller asked for.
    operation: str = INVOKE
    deadline: float = 0.0  # This is on the shared monotonic clock, and 0 takes the model's timeout.
    version: int | None = None  # The client sets this if one of the model's own versions was chosen.
    version_name: str | None = None  # The client notes here which version answers, if the model has any.
    may_copy: bool = True  # A shadow or the replay gate may run it again. The client clears this if not.
    # In an instance, this sends a chunk ahead of the response, whose body then ends the stream. The first
    # chunk decides the status and the headers. It returns False once the caller has gone.
    send_part: "Callable[[Response], bool] | None" = None


@dataclass(slots=True)
class Response:
    body: bytes | Iterator[bytes]  # An iterator streams.
    content_type: str | None = JSON
    status: int = 200
    headers: dict[str, str] | None = None  # The names are in lower case.
    after_response: Callable[[], object] | None = None  # The instance runs this once the response is sent.

    def read(self) -> bytes:
        """The whole body, which for a stream can be read only once."""
        return self.body if isinstance(self.body, bytes) else b"".join(self.body)

    def then(self, work: Callable[[], object]) -> None:
        """Add to what runs once the response is sent."""
        before = self.after_response
        self.after_response = (lambda: (before(), work())) if before else work


def pack_request(
    request: Request, request_number: int, arrived: float, may_keep: bool = True
) -> dict[str, Any]:
    """A frame's header. Every frame of the reply repeats the number, and instances serve by `arrived`.

    The list follows the fields of Request, after the body, because positions are quicker than names.
    """
    fields = (
        request.headers,
        request.query,
        request.method,
        request.path,
        request.operation,
        request.deadline,
        request.version,
        request.version_name,
        request.may_copy and may_keep,
    )
    return {"request_number": request_number, "arrived": arrived, "sent": monotonic(), "request": fields}


def pack_response(response: Response) -> dict[str, Any]:
    return {"reply": (response.content_type, response.status, response.headers)}


def error_text(body: bytes) -> str:
    """The cause in a failed reply, which is JSON with an `error` unless user code wrote it."""
    try:
        return str(orjson.loads(body)["error"])
    except (ValueError, LookupError, TypeError):
        return body[:1000].decode(errors="replace")
