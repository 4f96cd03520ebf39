"""Which model gives way, as pure functions of a snapshot and the clock."""

from collections.abc import Sequence
from dataclasses import dataclass

# A model that was just loaded is kept until those who waited for it have been served.
_SHORTEST_STAY_S = 0.05
_UNCLAIMED_STAY_S = 1.0
_TURNOVER_S = 1.0


@dataclass(frozen=True)
class Resident:
    """A model that came from the store, and is not pinned."""

    key: str
    loaded_at: float
    last_served: float  # zero if never
    in_flight: int

    @property
    def last_used(self) -> float:
        return max(self.loaded_at, self.last_served)


def victim(residents: Sequence[Resident], now: float) -> str | None:
    """The least recently used of those that nobody is using."""
    claimed = (each for each in residents if each.last_served or now - each.loaded_at >= _UNCLAIMED_STAY_S)
    oldest = min(
        (each for each in claimed if not each.in_flight), key=lambda each: each.last_used, default=None
    )
    return oldest.key if oldest and now - oldest.loaded_at >= _SHORTEST_STAY_S else None


def must_yield(residents: Sequence[Resident], now: float, chosen: str | None = None) -> str | None:
    """When none is ever free: the one that has had the longest turn, of those whose requests keep ending.

    One that is already `chosen` stays so, however long its last requests take.
    """
    if any(each.key == chosen for each in residents):
        return chosen
    moving = [each for each in residents if now - each.last_served < _TURNOVER_S <= now - each.loaded_at]
    return min(moving, key=lambda each: each.loaded_at).key if moving else None


def idle(residents: Sequence[Resident], idle_s: float, now: float) -> list[str]:
    return [each.key for each in residents if not each.in_flight and now - each.last_used >= idle_s]
