"""Tells a batch whether further requests are about to be read. The model loads before any can come."""

from collections.abc import Callable

_probe: Callable[[], bool] = bool


def watch(probe: Callable[[], bool]) -> None:
    global _probe
    _probe = probe


def exists() -> bool:
    return _probe()
