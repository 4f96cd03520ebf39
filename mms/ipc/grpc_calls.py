"""How a gRPC call travels in a Request and its Response, so that it is queued and retried like any other.

Both bodies are made of records, each laid out like a frame. A request has one record, whose header describes
the call. A response has any `initial` metadata, then messages, whose headers are empty, then a status.
"""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from mms.core.errors import Code, Error, StatusError
from mms.ipc import frames

CONTENT_TYPE = "application/grpc"

Metadata: TypeAlias = Iterable[tuple[str, str | bytes]]

_CODES = {
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    408: Code.DEADLINE_EXCEEDED,
    409: Code.ABORTED,
    413: Code.RESOURCE_EXHAUSTED,
    415: Code.INVALID_ARGUMENT,
    422: Code.INVALID_ARGUMENT,
    429: Code.RESOURCE_EXHAUSTED,
    499: Code.CANCELLED,
    501: Code.UNIMPLEMENTED,
    502: Code.INTERNAL,  # not UNAVAILABLE, on which clients would repeat a call that may not run twice
    503: Code.UNAVAILABLE,
    504: Code.DEADLINE_EXCEEDED,
    507: Code.RESOURCE_EXHAUSTED,
}


def code_of(error: Error) -> Code:
    return error.code if isinstance(error, StatusError) else _CODES.get(error.status, Code.INTERNAL)


def pack(header: frames.Header, message: bytes = b"") -> bytes:
    return frames.pack_head(header, len(message)) + message


def pack_status(code: Code, details: str, trailing: Metadata = ()) -> bytes:
    return pack({"code": code.value, "details": details, "trailing": write_metadata(trailing)})


def unpack(records: bytes) -> Iterator[tuple[frames.Header, bytes]]:
    end = 0
    while end < len(records):
        start = end + frames.PREFIX.size
        header_size, message_size = frames.unpack_sizes(records[end:start])
        middle = start + header_size
        end = middle + message_size
        yield frames.unpack_header(records[start:middle]), records[middle:end]


def write_metadata(metadata: Metadata) -> list[tuple[str, str]]:
    return [(key, value if isinstance(value, str) else value.decode("latin-1")) for key, value in metadata]


def read_metadata(pairs: Iterable[tuple[str, str]]) -> tuple[tuple[str, str | bytes], ...]:
    return tuple((key, value.encode("latin-1") if key.endswith("-bin") else value) for key, value in pairs)
