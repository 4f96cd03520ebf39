"""From what a predictor returns to a response."""

import asyncio
import copy
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

from mms.instance import user_code
from mms.ipc.messages import JSON, Request, Response
from mms.payloads import media

_Message = dict[str, Any]
_FRAMING = ("content-length", "transfer-encoding", "connection")  # the front end's to set


def to_response(result: object, request: Request, after_response: Callable[[], object] | None) -> Response:
    starlette = sys.modules.get("starlette.responses")  # the copy that the predictor imported, if any
    if starlette and isinstance(result, starlette.Response):
        return _from_starlette(result, request, after_response)
    if isinstance(result, str):
        content_type = "text/plain; charset=utf-8"
    else:
        content_type = media.BYTES if isinstance(result, bytes | bytearray | memoryview) else JSON
    return Response(user_code.to_bytes(result), content_type, after_response=after_response)


def _from_starlette(result: Any, request: Request, after_response: Callable[[], object] | None) -> Response:
    background = result.background

    def finish() -> None:
        if background:
            asyncio.run(background())
        if after_response:
            after_response()

    body: bytes | Iterator[bytes]
    if hasattr(result, "body"):
        status, raw_headers, body = result.status_code, result.raw_headers, bytes(result.body)
    else:
        application = copy.copy(result)
        application.background = None  # or the end of the stream would wait for it
        messages = _run_asgi(application, request)
        head = next(messages)
        status, raw_headers, body = head["status"], head["headers"], _chunks(messages)
    headers: dict[str, str] = {}
    for raw_name, raw_value in raw_headers:
        name = raw_name.decode("latin-1").lower()
        value = user_code.checked_header(name, raw_value.decode("latin-1"))
        if name in headers and name != "set-cookie":  # cookies cannot be joined
            value = f"{headers[name]}, {value}"
        if name not in _FRAMING:
            headers[name] = value
    return Response(
        body, headers.pop("content-type", None), user_code.checked_status(status), headers, finish
    )


def _chunks(messages: Generator[_Message, None, None]) -> Iterator[bytes]:
    try:
        yield from (bytes(each["body"]) for each in messages if each.get("body"))
    finally:
        messages.close()


def _run_asgi(application: Any, request: Request) -> Generator[_Message, None, None]:
    """What a stream or file response sends. It runs only while a message is awaited, and ends on close."""
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in request.headers.items()]
    scope = {"type": "http", "method": request.method, "headers": headers}
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        sent: asyncio.Queue[_Message | None] = asyncio.Queue()

        async def send(message: _Message) -> None:
            sent.put_nowait(message)
            await sent.join()

        # Nothing is ever received: a caller that leaves shows as the closing of this generator.
        task = loop.create_task(application(scope, loop.create_future, send))
        task.add_done_callback(lambda _: sent.put_nowait(None))
        while message := loop.run_until_complete(sent.get()):
            yield message
            sent.task_done()
        task.result()
