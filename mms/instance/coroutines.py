"""Runs what an `async def` of user code returns, on an event loop of the calling thread."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Iterator
from typing import Any

_thread = threading.local()


def run(awaitable: Awaitable[Any]) -> Any:
    return _loop().run_until_complete(awaitable)


def iterate(generator: AsyncGenerator[Any, None]) -> Iterator[Any]:
    try:
        while True:
            yield run(anext(generator))
    except StopAsyncIteration:
        return
    finally:
        run(generator.aclose())


def _loop() -> asyncio.AbstractEventLoop:
    """The loop lasts, and is the one that the import used, because clients and locks are tied to theirs."""
    pid = os.getpid()
    is_inherited = getattr(_thread, "pid", pid) != pid  # A fork would share its parent's selector.
    _thread.pid = pid
    try:
        loop = asyncio.get_event_loop()
        if not is_inherited and not loop.is_closed():
            return loop
    except RuntimeError:
        pass
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop
