"""How many instances a model should have, as a pure function of its demand and the clock."""

import math
from dataclasses import dataclass

_QUEUED_FOR_S = 0.2  # a burst that is gone by the next look starts nothing


@dataclass(frozen=True)
class Bounds:
    minimum: int
    maximum: int
    capacity: int  # requests that one instance takes without a queue
    idle_s: float


@dataclass(frozen=True)
class Demand:
    ready: int
    in_flight: int
    last_served: float


@dataclass(frozen=True)
class Scale:
    wanted: int
    since: float  # when all of them were last needed
    peak: int = 0  # the most that were needed since then
    queued_since: float | None = None


def rescale(scale: Scale, bounds: Bounds, demand: Demand, now: float) -> Scale:
    wanted = min(max(scale.wanted, bounds.minimum), bounds.maximum)
    # Short requests slip between two looks, but they still keep the last instance.
    needed = max(math.ceil(demand.in_flight / bounds.capacity), demand.last_served > scale.since)
    if demand.ready < wanted:
        return Scale(wanted, now)  # one step at a time: an instance is still starting
    if needed > wanted:
        queued_since = now if scale.queued_since is None else scale.queued_since
        if now - queued_since >= _QUEUED_FOR_S:
            return Scale(min(needed, max(2 * wanted, 1), bounds.maximum), now)
        return Scale(wanted, now, queued_since=queued_since)
    if needed == wanted:
        return Scale(wanted, now)
    peak = max(scale.peak, needed)
    if now - scale.since >= bounds.idle_s:
        return Scale(min(max(peak, bounds.minimum), wanted), now)
    return Scale(wanted, scale.since, peak)
