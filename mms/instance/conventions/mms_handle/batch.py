"""One call of a multi-model-server handler: requests to `data` and `context`, and results to responses."""

import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeAlias

from mms.context import Context, RequestProcessor
from mms.core.errors import BadRequest, Error, Unavailable
from mms.instance import responses, user_code
from mms.ipc.messages import JSON, Request, Response
from mms.payloads import media
from mms.payloads.forms import parse_form
from mms.payloads.text import to_text
from mms.payloads.user_json import parse_json

_REQUEST_ID = "x-request-id"

Inputs: TypeAlias = tuple[
    dict[str, Any], dict[str, str]
]  # A request's inputs by name, and their content types.


class Batch:
    """Requests that cannot be decoded are left out of `data`, and get their own 400."""

    __slots__ = ("_accepted", "_processors", "_refused", "data", "ids", "last_stream")

    def __init__(self, requests: list[Request], read: Callable[[Request], Inputs]) -> None:
        self.data: list[dict[str, Any]] = []
        self.ids: dict[int, str] = {}
        self.last_stream: Response | None = None
        self._accepted: list[tuple[Request, dict[str, str]]] = []  # Each has its inputs' content types.
        self._refused: list[tuple[int, Error]] = []
        self._processors: list[RequestProcessor] | None = None
        for position, request in enumerate(requests):
            try:
                inputs, types = read(request)
            except Error as error:
                self._refused.append((position, error))
                continue
            self.ids[len(self.data)] = request.headers.get(_REQUEST_ID) or os.urandom(16).hex()
            self.data.append(inputs)
            self._accepted.append((request, types))
        if len(self.ids) > 1 and len(set(self.ids.values())) < len(self.ids):
            # Callers choose their ids, and a handler may keep its results by them.
            self.ids = {index: f"{each}-{index}" for index, each in self.ids.items()}

    @property
    def requests(self) -> list[Request]:
        return [request for request, _ in self._accepted]

    @property
    def processors(self) -> list[RequestProcessor]:
        """They are built on first use, because most handlers never look."""
        if self._processors is None:
            self._processors = [
                RequestProcessor(
                    {key: {"content-type": each} for key, each in types.items()} | request.headers
                )
                for request, types in self._accepted
            ]
        return self._processors

    def answer(self, results: object) -> list[Response | Error]:
        count = len(self._accepted)
        if not isinstance(results, list) or len(results) != count:
            found = f"a list of {len(results)}" if isinstance(results, list) else type(results).__name__
            return self.fail(
                Unavailable(f"the handler must return a list of {count}, one for each request, not {found}")
            )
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
        try:
            request = self._accepted[index][0]
            response = result if type(result) is Response else responses.to_response(result, request, None)
            if self._processors:
                chosen = self._processors[index]
                responses.set_head(response, chosen.get_response_status_code(), chosen.get_response_headers())
        except Exception as cause:
            if isinstance(result, Iterator | AsyncIterator):  # A generator has run the handler's own code.
                return user_code.as_error(cause, Unavailable.status)
            is_ours = isinstance(cause, Error)
            return Unavailable(str(cause) if is_ours else f"the handler's result cannot be sent: {cause}")
        if type(response.body) is not bytes:
            self.last_stream = response
        return response


class LiveContext(Context):
    """Reads its request fields from the batch that is running."""

    batch = Batch([], lambda request: ({}, {}))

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


def read_inputs(request: Request, decode: bool, with_query: bool = False) -> Inputs:
    declared = request.headers.get("content-type", "")
    media_type = media.parse_media_type(declared)
    inputs: dict[str, Any] = {}
    types: dict[str, str] = {}
    if request.query and (with_query or not request.path.startswith("/predictions/")):
        for part in parse_form(request.query.encode("latin-1", "replace"), media.URL_ENCODED):
            inputs[part.name], types[part.name] = bytearray(part.data), ""
    if media_type.name in (media.MULTIPART, media.URL_ENCODED):
        for part in parse_form(request.body, declared):
            types[part.name] = part.content_type or ""
            kind = media.parse_media_type(types[part.name]) if decode and part.filename else None
            inputs[part.name] = _decode(part.data, kind, f"The form's file {part.name!r:.80}")
    else:
        inputs["body"] = _decode(request.body, media_type if decode else None, "The request body")
        types["body"] = declared
    return inputs, types


def _decode(data: bytes, media_type: media.MediaType | None, subject: str) -> Any:
    if not media_type or not (media_type.name == JSON or media_type.name.startswith("text")):
        return bytearray(data)
    text = to_text(data, media_type, subject, any_label=True)
    try:
        return parse_json(text) if media_type.name == JSON else text
    except ValueError as error:
        raise BadRequest(f"{subject} is not valid JSON: {error}") from None
