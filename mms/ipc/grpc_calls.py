"""How a gRPC call travels in a Request and its Response, so that it is queued and retried like any other.

Both bodies are made of records, each laid out like a frame. A request has one record, whose header describes
the call. A response has any `initial` metadata, then messages, whose headers are empty, then a status.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

from mms.core.errors import Code, Error
from mms.ipc import frames

CONTENT_TYPE = "application/grpc"
_MAX_ERROR_BYTES = 1024  # Clients refuse large trailers, and would lose the status with them.

Metadata: TypeAlias = Iterable[tuple[str, str | bytes]]


def abort(context: Any, error: Error) -> None:
    """End the call of a `grpc.ServicerContext` with the error's code and message."""
    import grpc  # Only a process that serves gRPC needs it.

    details = error.message
    if len(text := details.encode()) > _MAX_ERROR_BYTES:
        details = text[:_MAX_ERROR_BYTES].decode(errors="ignore") + "...TRUNCATED"
    context.abort(grpc.StatusCode[error.code.name], details)


def pack_status(code: Code, details: str, trailing: Metadata = ()) -> bytes:
    return frames.pack({"code": code.value, "details": details, "trailing": write_metadata(trailing)})


def write_metadata(metadata: Metadata) -> list[tuple[str, str]]:
    return [(key, value if isinstance(value, str) else value.decode("latin-1")) for key, value in metadata]


def read_metadata(pairs: Iterable[tuple[str, str]]) -> tuple[tuple[str, str | bytes], ...]:
    return tuple((key, value.encode("latin-1") if key.endswith("-bin") else value) for key, value in pairs)
