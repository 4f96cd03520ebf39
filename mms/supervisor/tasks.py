"""Helpers for the supervisor's event loop."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger(__name__)
_running: set[asyncio.Task[Any]] = set()  # The loop itself holds tasks only weakly.


def background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that nobody has to await; a failure is logged."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled() and task.exception():
        log.error("a supervisor task failed", exc_info=task.exception())


async def until(condition: Callable[[], bool], deadline: float) -> bool:
    """Poll something that another process changes. Return False if the deadline came first."""
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(0.01)
    return True
