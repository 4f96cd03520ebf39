"""One call of a multi-model-server handler: requests to `data` and `context`, and results to responses."""

import json
import os
import re
import threading
from typing import Any

import orjson

from mms.context import Context, RequestProcessor
from mms.core.errors import BadRequest, Error, Unavailable
from mms.instance import user_code
from mms.ipc.messages import JSON, Request, Response
from mms.payloads import media
from mms.payloads.forms import parse_form

_LONG_NUMBER = re.compile(rb"[0-9]{19}")

_REQUEST_ID = "x-request-id"
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
# The front end frames the response, and a handler's word on that could only contradict it.
_FRAMING = frozenset(
    {"connection", "content-length", "keep-alive", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade"}
)


class Batch:
    """Requests that cannot be decoded are left out of `data`, and get their own 400."""

    __slots__ = ("_accepted", "_processors", "_refused", "data", "ids")

    def __init__(self, requests: list[Request], decode: bool) -> None:
        self.data: list[dict[str, Any]] = []
        self.ids: dict[int, str] = {}
        self._accepted: list[tuple[dict[str, str], dict[str, str]]] = []  # headers, and inputs' types
        self._refused: list[tuple[int, Error]] = []
        self._processors: list[RequestProcessor] | None = None
        for position, request in enumerate(requests):
            try:
                inputs, types = _read(request, decode)
            except BadRequest as error:
                self._refused.append((position, error))
                continue
            self.ids[len(self.data)] = request.headers.get(_REQUEST_ID) or os.urandom(16).hex()
            self.data.append(inputs)
            self._accepted.append((request.headers, types))

    @property
    def processors(self) -> list[RequestProcessor]:
        """Built on first use, because most handlers never look."""
        if self._processors is None:
            self._processors = [
                RequestProcessor({name: {"content-type": each} for name, each in types.items()} | headers)
                for headers, types in self._accepted
            ]
        return self._processors

    def answer(self, results: object) -> list[Response | Error]:
        count = len(self._accepted)
        if not isinstance(results, list) or len(results) != count:
            found = f"a list of {len(results)}" if isinstance(results, list) else type(results).__name__
            raise Unavailable(f"the handler must return a list of {count}, one for each request, not {found}")
        replies = (
            [self._respond(0, results[0])] if count == 1 else list(map(self._respond, range(count), results))
        )
        return self._with_refused(replies) if self._refused else replies

    def fail(self, error: Error) -> list[Response | Error]:
        return self._with_refused([error] * len(self._accepted))

    def _with_refused(self, replies: list[Response | Error]) -> list[Response | Error]:
        for position, error in self._refused:
            replies.insert(position, error)
        return replies

    def _respond(self, index: int, result: object) -> Response | Error:
        if type(result) is bytes and not self._processors:
            return Response(result, None)
        content_type: str | None = JSON
        if isinstance(result, str):
            content_type = "text/plain; charset=utf-8"
        elif isinstance(result, (bytes, bytearray, memoryview)):
            content_type = None
        status, headers = 200, None
        try:
            if self._processors:
                status = user_code.checked_status(self._processors[index].get_response_status_code())
                headers = _checked(self._processors[index].get_response_headers())
                content_type = headers.pop("content-type", content_type)
            return Response(user_code.to_bytes(result), content_type, status, headers)
        except Error as error:
            return Unavailable(error.message)
        except (TypeError, ValueError, RecursionError) as cause:
            return Unavailable(f"the handler's result cannot be sent: {cause}")


class LiveContext(Context):
    """Reads its request fields from the batch that is running."""

    batch = Batch([], decode=False)

    @property
    def request_ids(self) -> dict[int, str]:  # type: ignore[override]
        return self.batch.ids

    @property
    def request_processor(self) -> list[RequestProcessor]:  # type: ignore[override]
        return self.batch.processors


class ThreadedContext(LiveContext):
    """Each thread sees its own batch. A lone thread does without, so that threads it starts see its batch."""

    _running = threading.local()

    @property
    def batch(self) -> Batch:
        return getattr(self._running, "batch", LiveContext.batch)

    @batch.setter
    def batch(self, batch: Batch) -> None:
        self._running.batch = batch


def _read(request: Request, decode: bool) -> tuple[dict[str, Any], dict[str, str]]:
    """A request's inputs by name, and their content types."""
    declared = request.headers.get("content-type", "")
    name = media.parse_media_type(declared).name
    inputs: dict[str, Any] = {}
    types: dict[str, str] = {}
    if request.query and not request.path.startswith("/predictions/"):
        for part in parse_form(request.query.encode("latin-1", "replace"), media.URL_ENCODED):
            inputs[part.name], types[part.name] = bytearray(part.data), ""
    if name in (media.MULTIPART, media.URL_ENCODED):
        for part in parse_form(request.body, declared):
            types[part.name] = part.content_type or ""
            kind = media.parse_media_type(types[part.name]).name if decode and part.filename else ""
            inputs[part.name] = _decode(part.data, kind, f"The form's file {part.name!r:.80}")
    else:
        inputs["body"] = _decode(request.body, name if decode else "", "The request body")
        types["body"] = declared
    return inputs, types


def _parse_json(data: bytes) -> Any:
    """Handlers expect Python's reading. orjson's is the same, but it refuses NaN and rounds long integers."""
    if not _LONG_NUMBER.search(data):
        try:
            return orjson.loads(data)
        except ValueError:
            pass
    return json.loads(data.decode().removeprefix("\ufeff"))


def _decode(data: bytes, media_type: str, subject: str) -> Any:
    try:
        if media_type == JSON:
            return _parse_json(data)
        return data.decode() if media_type.startswith("text") else bytearray(data)
    except (ValueError, RecursionError) as error:
        expected = "JSON" if media_type == JSON else "UTF-8"
        raise BadRequest(f"{subject} is not valid {expected}: {error}") from None


def _checked(headers: dict[str, Any]) -> dict[str, str]:
    checked = {}
    for key, value in headers.items():
        if not _HEADER_NAME.fullmatch(name := str(key).lower()):
            raise Error(f"the handler set a header named {key!r:.80}, which is not a valid name")
        if value is not None and name not in _FRAMING:
            checked[name] = user_code.checked_header(key, value)
    return checked
