"""When an instance counts as hung, how soon it is replaced, and when its model is given up."""

import itertools
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from mms.ipc.counters import heartbeat_s

STABLE_AFTER_S = 10.0
MAX_FAILURES = 5
STOP_TIMEOUT_S = 25.0  # With the time to exit, this stays within the 30 s that SageMaker allows.
MAX_DRAIN_S = 7 * 24 * 3600.0  # This is so long that only the requests' own deadlines end a drain.
_OVERRUN_GRACE_S = 1.0


@dataclass(frozen=True)
class Exit:
    """The end of an instance that nobody had asked to stop."""

    uptime_s: float | None  # This is None if it never became ready.
    code: int = 1
    was_busy: bool = False
    had_served: bool = False
    was_shortage: bool = False  # It could not start because memory, a GPU or ports were short.

    @property
    def is_explained(self) -> bool:
        """Whether a request or an outside kill caused it. Neither may take a model out of service."""
        if self.uptime_s is None:
            return False
        return self.was_busy or (self.code == -signal.SIGKILL and self.had_served)


def remember(exits: Sequence[Exit], latest: Exit) -> list[Exit]:
    """The early exits in a row, after one more exit."""
    if latest.uptime_s is not None and latest.uptime_s >= STABLE_AFTER_S:
        return []
    return [*exits[-19:], latest]


def _unexplained(exits: Sequence[Exit]) -> list[Exit]:
    return list(itertools.takewhile(lambda each: not each.is_explained, reversed(exits)))


def consecutive_failures(exits: Sequence[Exit]) -> int:
    """The latest exits that were the model's own fault. A shortage passes, so it only slows the restarts."""
    return sum(not each.was_shortage for each in _unexplained(exits))


def restart_delay_s(exits: Sequence[Exit]) -> float:
    """The first restart is immediate. Requests wait through this, so only a broken model waits long."""
    if len(exits) < 2:
        return 0.0
    if count := len(_unexplained(exits)):
        return min(0.1 * 2.0**count, 30.0)
    return min(0.025 * 2.0 ** (len(exits) - 2), 0.5)


def has_overrun(started: float, timeout_s: float, now: float) -> bool:
    """The time counts from the start of the run, so that a long queue gets no instance killed."""
    return now - started > timeout_s + _OVERRUN_GRACE_S


def is_frozen(last_beat: float, timeout_s: float, now: float) -> bool:
    """Native code may hold the interpreter for as long as a request is allowed to take."""
    return now - last_beat > timeout_s + heartbeat_s(timeout_s) + _OVERRUN_GRACE_S
