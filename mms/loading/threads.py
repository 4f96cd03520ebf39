"""Blocking work, kept off the supervisor's loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# In the loop's small default pool, many slow loads would hold up a quick one.
_POOL = ThreadPoolExecutor(256, "loading")


async def in_thread(work: Callable[[threading.Event], T]) -> T:
    """Cancelling sets the event and waits for `work` to stop, so that its files can then be removed."""
    cancelled = threading.Event()
    running = asyncio.get_running_loop().run_in_executor(_POOL, work, cancelled)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.gather(running, return_exceptions=True)
        raise
