"""Bounds the memory of all the request bodies that one worker holds."""

import bisect
import itertools
from collections import Counter
from dataclasses import dataclass, field

from gevent.event import Event

from mms.common.errors import Unavailable
from mms.common.settings import MIB

# One model may hold this many times what is still free. Busy models therefore always leave room for others.
_SHARE_OF_FREE = 3


@dataclass(eq=False)
class Reservation:
    number: int  # Older reservations have lower numbers, and are served first.
    owner: str
    size: int = 0
    wanted: int = 0
    granted: Event = field(default_factory=Event)


class BodyBudget:
    """Reservations grow as bodies arrive, so a client cannot take memory by merely announcing a length.

    Half-read bodies could then fill the budget and wait for each other. So one body at a time is held
    outside it, which also lets a body through that is larger than the whole budget.
    """

    def __init__(self, limit: int, timeout_s: float) -> None:
        self._limit = self._free = limit
        self._timeout_s = timeout_s
        self._held: Counter[str] = Counter()
        self._numbers = itertools.count()
        self._waiting: list[Reservation] = []
        self._outside: Reservation | None = None

    def open(self, owner: str) -> Reservation:
        return Reservation(next(self._numbers), owner)

    def resize(self, reservation: Reservation, size: int) -> None:
        """Growing may wait, and raises Unavailable after the timeout. A size of 0 ends the reservation."""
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
        reservation.wanted = size
        reservation.granted.clear()
        bisect.insort(self._waiting, reservation, key=lambda each: each.number)
        try:
            self._grant()
            if not reservation.granted.wait(self._timeout_s) and reservation in self._waiting:
                raise Unavailable(
                    f"Other requests' bodies have filled the limit of {self._limit / MIB:.4g} MiB "
                    f"(--max-buffered-mb) for {self._timeout_s:g} s."
                )
        finally:
            if reservation in self._waiting:
                self._waiting.remove(reservation)

    def _grant(self) -> None:
        waiting, self._waiting = self._waiting, []
        blocked = set()  # A later request to these owners must not overtake.
        for each in waiting:
            more = each.wanted - each.size
            fits = self._held[each.owner] + more <= _SHARE_OF_FREE * (self._free - more)
            if fits and each.owner not in blocked:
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
