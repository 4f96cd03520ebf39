"""Calls that can be abandoned. A library's timeouts restart with each byte, so a trickle outlasts them."""

import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

from mms.sources.source import unreadable

T = TypeVar("T")


def start(function: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Unlike an executor's threads, this one cannot keep the process from ending."""
    future = concurrent.futures.Future[T]()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="source", daemon=True).start()
    return future


def within(seconds: float, url: str, function: Callable[[], T]) -> T:
    """Raises Unavailable if the call takes longer."""
    if not concurrent.futures.wait([future := start(function)], seconds).done:
        raise unreadable(url, f"it did not answer in full within {seconds:g} s")
    return future.result()
