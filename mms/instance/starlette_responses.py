"""Reads a Starlette response without an ASGI server."""

import asyncio
import copy
from collections.abc import Generator, Iterator
from typing import Any

from mms.instance import coroutines
from mms.ipc.messages import Request, Response

_Message = dict[str, Any]


def unwrap(result: Any, request: Request) -> tuple[Response, object, dict[str, str]]:
    """The response, with a status and headers that are yet to be checked and set."""
    body: bytes | Iterator[bytes]
    if hasattr(result, "body"):
        status, raw_headers, body = result.status_code, result.raw_headers, bytes(result.body)
    else:
        application = copy.copy(result)
        application.background = None  # The end of the stream must not wait for it.
        messages = _run_asgi(application, request)
        head = next(messages)
        status, raw_headers, body = head["status"], head["headers"], _chunks(messages)
    headers: dict[str, str] = {}
    for raw_name, raw_value in raw_headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        can_join = name in headers and name != "set-cookie"
        headers[name] = f"{headers[name]}, {value}" if can_join else value
    background = result.background
    after_response = (lambda: coroutines.run(background())) if background else None
    return Response(body, None, after_response=after_response), status, headers


def _chunks(messages: Generator[_Message, None, None]) -> Iterator[bytes]:
    try:
        yield from (bytes(each["body"]) for each in messages if each.get("body"))
    finally:
        messages.close()


def _run_asgi(application: Any, request: Request) -> Generator[_Message, None, None]:
    """What a stream or file response sends. It runs only while a message is awaited, and ends on close."""
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in request.headers.items()]
    scope = {"type": "http", "method": request.method, "headers": headers}
    # With a factory, the runner leaves the thread's own loop in place.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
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
