"""Decisions about instances, as pure functions."""

import itertools
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from mms.ipc.counters import heartbeat_s

STABLE_AFTER_S = 10.0
STRIKES_TO_FAIL = 5
OVERRUN_GRACE_S = 1.0
MAX_DRAIN_S = 7 * 24 * 3600.0  # with no hurry, only the requests' own deadlines end a drain


@dataclass(frozen=True)
class Death:
    """How an instance ended that nobody had asked to stop."""

    uptime_s: float | None  # None: it never became ready
    code: int = 1
    was_busy: bool = False
    had_served: bool = False
    lacked_room: bool = False  # to start in

    @property
    def is_explained(self) -> bool:
        """By a request or an outside kill: neither may take a model out of service."""
        if self.uptime_s is None:
            return False
        return self.was_busy or (self.code == -signal.SIGKILL and self.had_served)


def remember(streak: Sequence[Death], death: Death) -> list[Death]:
    """The run of early deaths, after one more death."""
    if death.uptime_s is not None and death.uptime_s >= STABLE_AFTER_S:
        return []
    return [*streak[-19:], death]


def _failures(streak: Sequence[Death]) -> list[Death]:
    """The latest deaths in a row that neither a request nor an outside kill explains."""
    return list(itertools.takewhile(lambda death: not death.is_explained, reversed(streak)))


def strikes(streak: Sequence[Death]) -> int:
    """Deaths in a row that were the model's own fault. A shortage passes, so it only slows the restarts."""
    return sum(not death.lacked_room for death in _failures(streak))


def restart_delay_s(streak: Sequence[Death]) -> float:
    """The first restart is immediate. Requests wait through this, so only a broken model waits long."""
    if len(streak) < 2:
        return 0.0
    if count := len(_failures(streak)):
        return min(0.1 * 2.0**count, 30.0)
    return min(0.025 * 2.0 ** (len(streak) - 2), 0.5)


def has_overrun(started: float, timeout_s: float, now: float) -> bool:
    """Counted from the start of the run, so that time lost in a queue gets no instance killed."""
    return now - started > timeout_s + OVERRUN_GRACE_S


def is_frozen(last_beat: float, timeout_s: float, now: float) -> bool:
    """Native code may hold the interpreter for as long as a request is allowed to take."""
    return now - last_beat > timeout_s + heartbeat_s(timeout_s) + OVERRUN_GRACE_S
