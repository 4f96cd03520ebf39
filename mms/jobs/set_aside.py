"""Finds the rows that fail a batch, so that the others keep their results."""

import json
from collections.abc import Callable
from typing import Any

from mms.core.errors import Error

_MAX_ERROR = 300
_UNREAD = "mms:unread"  # An item with just this key stands for a line that could not be read.


def in_place_of_line(cause: str) -> str:
    """An item that keeps a bad line's place in its batch, and never reaches the model."""
    return json.dumps({_UNREAD: cause})


def unread(items: list[Any]) -> dict[int, str]:
    """The cause for each place that has such an item."""
    return {
        place: str(each[_UNREAD])[-_MAX_ERROR:]
        for place, each in enumerate(items)
        if isinstance(each, dict) and each.keys() == {_UNREAD}
    }


def by_halves(
    items: list[Any], run: Callable[[list[Any]], list[Any]], fatal: tuple[type[Error], ...]
) -> tuple[list[Any], dict[int, str]]:
    """A result or None for each item, and the errors by place. `run` raises Error for a bad row."""
    results: list[Any] = [None] * len(items)
    errors = unread(items)
    places = [each for each in range(len(items)) if each not in errors]
    waiting = [places] if errors else _halves(places)  # A batch with no bad line has been tried whole.
    while waiting and (part := waiting.pop(0)):
        try:
            for place, result in zip(part, run([items[each] for each in part]), strict=True):
                results[place] = result
        except fatal:
            raise
        except Error as error:
            if len(part) > 1:
                waiting[:0] = _halves(part)
            else:
                errors[part[0]] = error.message[:_MAX_ERROR]
    return results, dict(sorted(errors.items()))


def _halves(places: list[int]) -> list[list[int]]:
    return [each for each in (places[: len(places) // 2], places[len(places) // 2 :]) if each]
