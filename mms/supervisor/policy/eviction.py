"""Which models are evicted when something is short."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mms.core.errors import Exhausted, Resource

# A new model is kept until those who waited for it have been served.
_MIN_STAY_S = 0.05
_MIN_UNUSED_STAY_S = 1.0
_RECENT_S = 1.0


@dataclass(frozen=True)
class Resident:
    """A model that may be evicted now or later, or that is already stopping."""

    key: str
    loaded_at: float
    last_served: float  # This is zero if it has served nothing.
    is_busy: bool  # It is loading, working on a request or stopping.
    holds: Callable[[Resource], int]  # Memory is slow to measure, so only the amounts that matter are read.

    @property
    def last_used(self) -> float:
        return max(self.loaded_at, self.last_served)


def can_help(shortage: Exhausted, residents: Sequence[Resident]) -> bool:
    """Whether they hold what is missing between them. For a shortage of unknown size, any holder may."""
    by_last_use = sorted(residents, key=lambda each: each.last_used)
    totals = itertools.accumulate(each.holds(shortage.resource) for each in by_last_use)
    return any(total >= (shortage.needed or 1) for total in totals)


def choose_victims(shortage: Exhausted, residents: Sequence[Resident], now: float) -> list[str]:
    """The least recently used idle holders of the resource, until they cover what is missing.

    There are none if evicting cannot help. There are too few if the others are busy or new.
    """
    victims: list[str] = []
    missing = (shortage.needed or 1) if can_help(shortage, residents) else 0
    for each in sorted(residents, key=lambda each: each.last_used):
        age_s = now - each.loaded_at
        if each.is_busy or (not each.last_served and age_s < _MIN_UNUSED_STAY_S):
            continue
        if missing <= 0 or age_s < _MIN_STAY_S:
            break
        if held := each.holds(shortage.resource):
            victims.append(each.key)
            missing -= held
    return victims


def choose_to_drain(
    shortage: Exhausted, residents: Sequence[Resident], now: float, chosen: str | None = None
) -> str | None:
    """Choose a busy holder to drain: the earliest loaded that finished a request in the last second.

    One that is already `chosen` stays so, however long its last requests take.
    """
    if any(each.key == chosen for each in residents):
        return chosen
    active = (each for each in residents if now - each.last_served < _RECENT_S <= now - each.loaded_at)
    by_age = sorted(active, key=lambda each: each.loaded_at)
    return next((each.key for each in by_age if each.holds(shortage.resource)), None)


def idle(residents: Sequence[Resident], idle_s: float, now: float) -> list[str]:
    return [each.key for each in residents if not each.is_busy and now - each.last_used >= idle_s]
