"""Finds the loaded names that a caller may have meant. The work hardly grows with their number or length."""

import bisect
import functools
import operator
from collections.abc import Iterable
from difflib import SequenceMatcher

from mms.core.errors import Error

_MAX_NAMES = 3
_MIN_LIKENESS = 0.6
_NEIGHBOURS = 16
_MAX_COMPARED = 24  # difflib's time grows with the square of the length, or faster.


class SimilarNames:
    """A slip leaves a name's start or its end alone, so only names that sort near it are compared."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._forwards = sorted((each.lower(), each) for each in self._names)
        self._backwards = sorted((lower[::-1], each) for lower, each in self._forwards)
        self.to = functools.lru_cache(256)(self._find)

    def _find(self, name: str) -> tuple[str, ...]:
        """The nearest comes first. There are none for a name that is loaded."""
        if name in self._names:
            return ()
        lower = name.lower()
        near = {*_around(self._forwards, lower), *_around(self._backwards, lower[::-1])}
        ranked = sorted((-_likeness(lower, each.lower()), each) for each in near)
        return tuple(each for likeness, each in ranked[:_MAX_NAMES] if -likeness >= _MIN_LIKENESS)


def mentioned_in(error: Error, names: Iterable[str]) -> Error:
    return error.reworded(f"{error} Loaded models with a similar name: {', '.join(names)}.")


def _around(keyed: list[tuple[str, str]], key: str) -> list[str]:
    start = max(0, min(bisect.bisect(keyed, (key, "")) - _NEIGHBOURS // 2, len(keyed) - _NEIGHBOURS))
    return [name for _, name in keyed[start : start + _NEIGHBOURS]]


def _likeness(one: str, other: str) -> float:
    """The share of characters that the two have in common, in order. A part of a name is always near it."""
    start = _same_start(one, other)
    end = _same_start(one[start:][::-1], other[start:][::-1])
    first, second = (each[start : len(each) - end][:_MAX_COMPARED] for each in (one, other))
    shared = (
        start + end + sum(each.size for each in SequenceMatcher(None, first, second).get_matching_blocks())
    )
    short, long = sorted((one, other), key=len)
    is_part = len(short) >= 3 and short in long
    return max(2 * shared / (len(one) + len(other)), _MIN_LIKENESS if is_part else 0)


def _same_start(one: str, other: str) -> int:
    return [*map(operator.eq, one, other), False].index(False)
