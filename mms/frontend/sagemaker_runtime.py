"""What boto3's `sagemaker-runtime` client needs beyond an invocation: targets, errors and event streams."""

import struct
import zlib
from collections.abc import Iterator

import orjson

from mms.core.errors import NO_SUCH_MODEL_HEADER, NOT_REACHED_HEADER, BadRequest, Error
from mms.core.names import NAME, NESTING
from mms.core.units import MIB
from mms.ipc.messages import JSON, Response, error_text
from mms.loading.hints import ARCHIVE_SUFFIXES

_STRING_HEADER = 7
_MAX_PART = 16 * MIB


def model_name(target: str) -> str:
    """A path such as `team/a/model.tar.gz` is the store's entry `team..a..model`."""
    suffix = next((each for each in ARCHIVE_SUFFIXES if target.endswith(each)), "")
    *folders, last = parts = target.removeprefix("/").removesuffix(suffix).split("/")
    if folders and not all(NAME.fullmatch(each) and NESTING not in f"{each}." for each in parts):
        raise BadRequest(
            f"TargetModel {target!r:.200} is not a path in the store: each part must match {NAME.pattern},"
            " and neither hold two dots in a row nor end with one"
        )
    return NESTING.join([*folders, last])


def with_message(response: Response) -> Response:
    """boto3 reads an error's text from `message`, and crashes on JSON that is no object."""
    if response.status < 400:
        return response
    response.body = body = response.read()
    try:
        value = orjson.loads(body)
    except ValueError:
        response.body = body.decode(errors="replace").encode()
        return response
    fields = value if isinstance(value, dict) else {}
    if not fields.keys() & {"message", "Message"}:
        response.body, response.content_type = orjson.dumps(fields | {"message": error_text(body)}), JSON
    return response


def as_event_stream(response: Response) -> Response:
    headers = response.headers or {}
    if response.status >= 400:
        return _as_failure(response.status, error_text(response.read()), headers)
    if response.content_type:
        headers = headers | {"x-amzn-sagemaker-content-type": response.content_type}
    events = _events(iter([response.body]) if isinstance(response.body, bytes) else response.body)
    next(events)  # This enters its `try`, so that closing it closes the model's stream.
    return Response(events, "application/vnd.amazon.eventstream", 200, headers)


def _as_failure(status: int, text: str, headers: dict[str, str]) -> Response:
    """boto3 repeats a call that gets a 5xx, so only one that reached no model keeps its 503."""
    body: dict[str, object] = {"Message": text, "error": text}
    if NO_SUCH_MODEL_HEADER in headers:
        code, status = "ValidationError", 400
    elif NOT_REACHED_HEADER in headers:
        code = "ServiceUnavailable"
    else:
        body |= {"OriginalStatusCode": status, "OriginalMessage": text}
        code, status = "ModelError", 424
    return Response(orjson.dumps(body), JSON, status, headers | {"x-amzn-errortype": code})


def _events(chunks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield b""
        for chunk in chunks:
            for start in range(0, len(chunk), _MAX_PART):
                yield _frame("event", "PayloadPart", chunk[start : start + _MAX_PART])
    except Error as error:
        yield _frame("exception", "ModelStreamError", orjson.dumps({"Message": error.message}))
    finally:
        if close := getattr(chunks, "close", None):
            close()


def _frame(kind: str, name: str, payload: bytes) -> bytes:
    headers = _header(":message-type", kind) + _header(f":{kind}-type", name)
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + zlib.crc32(prelude).to_bytes(4) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(4)


def _header(name: str, value: str) -> bytes:
    return (
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), _STRING_HEADER, len(value))
        + value.encode()
    )
