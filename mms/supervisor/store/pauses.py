"""Keeps a reload and a change of rule apart, because each decides by what the other changes."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class Pauses:
    """The change goes first, so that a rollback never waits for a slow upload. A name has one of each."""

    def __init__(self) -> None:
        self._attempts: dict[str, asyncio.Task[Any]] = {}
        self._ends: dict[str, asyncio.Event] = {}

    @contextlib.contextmanager
    def pause(self, name: str) -> Iterator[None]:
        self._ends[name] = asyncio.Event()
        if (attempt := self._attempts.get(name)) and not attempt.cancelling():
            attempt.cancel()
        try:
            yield
        finally:
            self._ends.pop(name).set()

    async def run(self, name: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do the work, and begin it anew after each pause that cuts it short."""
        caller = asyncio.current_task()
        assert caller
        while True:
            while end := self._ends.get(name):
                await end.wait()
            self._attempts[name] = attempt = asyncio.create_task(work())
            try:
                return await attempt
            except asyncio.CancelledError:
                if caller.cancelling():
                    raise
            finally:
                del self._attempts[name]
