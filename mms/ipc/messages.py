"""A request to a model and its response, as every process sees them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

JSON = "application/json"
GRPC = "grpc"  # the method of a request that carries a gRPC call; HTTP's are in capitals


@dataclass(slots=True)
class Request:
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)  # with lower-case names
    query: str = ""
    method: str = "POST"
    tfs_path: str = ""  # a TF Serving route, which enters below the handler
    path: str = ""  # as the caller asked
    deadline: float = 0.0  # on time.monotonic(), which all processes share; 0 takes the model's timeout


@dataclass(slots=True)
class Response:
    body: bytes | Iterator[bytes]  # an iterator streams
    content_type: str | None = JSON
    status: int = 200
    headers: dict[str, str] | None = None  # with lower-case names
    after_response: Callable[[], object] | None = None  # run by the instance once the response is sent


def pack_request(request: Request, request_number: int, arrived: float) -> dict[str, Any]:
    """A frame's header. Every frame of the reply repeats the number, and instances serve by `arrived`.

    The list follows the fields of Request, after the body, because positions are quicker than names.
    """
    fields = (
        request.headers,
        request.query,
        request.method,
        request.tfs_path,
        request.path,
        request.deadline,
    )
    return {"request_number": request_number, "arrived": arrived, "sent": monotonic(), "request": fields}


def pack_response(response: Response) -> dict[str, Any]:
    return {"reply": (response.content_type, response.status, response.headers)}
