"""How many instances a model should have."""

import math
from dataclasses import dataclass

_QUEUED_FOR_S = 0.2  # A burst that is gone by the next check starts nothing.


@dataclass(frozen=True)
class Bounds:
    minimum: int
    maximum: int
    capacity: int  # One instance takes this many requests without a queue.
    idle_s: float


@dataclass(frozen=True)
class Demand:
    ready: int
    in_flight: int
    last_served: float


@dataclass(frozen=True)
class Scale:
    wanted: int
    since: float  # All of them were last needed at this time.
    peak: int = 0  # At most this many were needed since then.
    queued_since: float | None = None


def rescale(scale: Scale, bounds: Bounds, demand: Demand, now: float) -> Scale:
    wanted = min(max(scale.wanted, bounds.minimum), bounds.maximum)
    # Short requests slip between two checks, but they still keep the last instance.
    needed = max(math.ceil(demand.in_flight / bounds.capacity), demand.last_served > scale.since)
    if demand.ready < wanted:
        return Scale(wanted, now)  # An instance is still starting, so the next step waits.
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
