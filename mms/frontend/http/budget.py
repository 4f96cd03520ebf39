"""Bounds the memory of all the request bodies that one worker holds."""

import bisect
import itertools
from collections import Counter
from dataclasses import dataclass, field
from time import monotonic

from gevent.event import Event

from mms.core.errors import Unavailable
from mms.core.units import MIB

# One model may hold this many times what is still free. Busy models therefore always leave room for others.
_SHARE_OF_FREE = 3


@dataclass(eq=False)
class Reservation:
    number: int  # Older reservations have lower numbers, and are served first.
    owner: str
    expected: int  # This is the size that the body will reach, or 0 if that is unknown.
    size: int = 0
    wanted: int = 0
    waited_s: float = 0.0
    granted: Event = field(default_factory=Event)


class BodyBudget:
    """Reservations grow as bodies arrive, so a client cannot take memory by merely announcing a length.

    A body of known length grows only while all of it would fit, so such bodies never wait for each other in
    a circle. Other half-read bodies could. So one body at a time is held outside the budget, which also lets
    a body through that is larger than the whole of it.
    """

    def __init__(self, limit: int, timeout_s: float) -> None:
        self._limit = self._free = limit
        self._timeout_s = timeout_s
        self._held: Counter[str] = Counter()
        self._numbers = itertools.count()
        self._waiting: list[Reservation] = []
        self._outside: Reservation | None = None

    def open(self, owner: str, expected: int = 0) -> Reservation:
        return Reservation(next(self._numbers), owner, expected)

    def resize(self, reservation: Reservation, size: int) -> None:
        """Growing may wait, and raises Unavailable once the waits add up to the timeout. Size 0 ends it."""
        if reservation is self._outside:
            if not size:
                self._outside = None
        elif size <= reservation.size:
            self._count(reservation, size)
        else:
            self._grow(reservation, size)
            return
        self._grant()

    def _grow(self, reservation: Reservation, size: int) -> None:
        reservation.wanted, began = size, monotonic()
        reservation.granted.clear()
        bisect.insort(self._waiting, reservation, key=lambda each: each.number)
        try:
            self._grant()
            reservation.granted.wait(max(0.0, self._timeout_s - reservation.waited_s))
            if reservation in self._waiting:
                raise Unavailable(
                    f"Other requests' bodies have filled the limit of {self._limit / MIB:.4g} MiB "
                    f"(--max-buffered-mb) for {self._timeout_s:g} s."
                )
        finally:
            reservation.waited_s += monotonic() - began
            if reservation in self._waiting:
                self._waiting.remove(reservation)

    def _grant(self) -> None:
        waiting, self._waiting = self._waiting, []
        blocked = set()  # A new body for one of these owners must not overtake.
        for each in waiting:
            more = max(each.wanted, each.expected) - each.size
            fits = self._held[each.owner] + more <= _SHARE_OF_FREE * (self._free - more)
            if fits and (each.size or each.owner not in blocked):
                self._count(each, each.wanted)
            elif not self._outside:
                self._outside = each
                self._count(each, 0)
            else:
                blocked.add(each.owner)
                self._waiting.append(each)
                continue
            each.granted.set()

    def _count(self, reservation: Reservation, size: int) -> None:
        more, reservation.size = size - reservation.size, size
        self._free -= more
        self._held[reservation.owner] += more
        if not self._held[reservation.owner]:
            del self._held[reservation.owner]
