"""Keeps loads from exhausting the memory of the container, or else of the host."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from mms.core.errors import CannotFit, Exhausted, Resource
from mms.core.units import MIB
from mms.supervisor.tasks import background, until
from mms.system import usage
from mms.system.cgroups import Cgroups, Memory

log = logging.getLogger(__name__)

_WATCH_S = 0.01
_MAX_WATCH_S = 0.5
_MAX_GROWTH_PER_S = 4096 * MIB


@dataclass(eq=False)
class MemoryReservation:
    """The memory that is set aside for an instance while it loads."""

    needs: int
    abort: Callable[[str], None]  # It kills the process, for this reason.
    pid: int | None = None
    shortage: Exhausted | None = None  # This is set if the load was aborted.

    def taken(self) -> int:
        """Its anonymous pages, which are quick to read but include those of its template."""
        with contextlib.suppress(psutil.Error):
            if self.pid:
                info = psutil.Process(self.pid).memory_info()
                return info.rss - getattr(info, "shared", 0)
        return 0


class MemoryGuard:
    """It checks the size of the weights before a load, and watches what is left during it."""

    def __init__(self, reserve_mb: float | None, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._serving: dict[MemoryReservation, int] = {}  # Each had taken this much when it was ready.
        self._loading: list[MemoryReservation] = []
        self._watching: asyncio.Task[None] | None = None
        default = min(max(self._tightest().limit // 20, 64 * MIB), 1024 * MIB)
        self._keep_free = default if reserve_mb is None else int(reserve_mb * MIB)

    def spare(self) -> int:
        """Bytes left for a further load, after the reserve and what loads under way will still take."""
        reserved = sum(max(0, each.needs - each.taken()) for each in self._loading)
        return self._tightest().available - self._keep_free - reserved

    def oom_kills(self) -> int:
        return self._cgroups.oom_kills()

    @contextlib.contextmanager
    def reserve(self, needs: int, abort: Callable[[str], None]) -> Iterator[MemoryReservation]:
        """Raises Exhausted if `needs` bytes are not free. Calls `abort` if they run out meanwhile."""
        if needs > (spare := self.spare()):
            shortage = CannotFit if needs > self._tightest().limit - self._keep_free else Exhausted
            raise shortage(
                f"the model needs at least {needs // MIB} MiB, and {max(spare, 0) // MIB} MiB are free."
                " If it does not load all its weights, set weights_mb",
                Resource.MEMORY,
                needs - spare,
            )
        self._loading.append(reservation := MemoryReservation(needs, abort))
        if not self._watching or self._watching.done():
            self._watching = background(self._watch())
        try:
            yield reservation
            self._serving[reservation] = reservation.taken()
        finally:
            self._loading.remove(reservation)

    def forget(self, pid: int) -> None:
        """Call it when an instance has ended."""
        self._serving = {each: taken for each, taken in self._serving.items() if each.pid != pid}

    async def protect_group(self) -> None:
        """Where the kernel would kill the whole container, kill the instance that has grown most first."""
        if not self._cgroups.is_killed_whole():
            return
        log.warning(
            "memory.oom.group is set, so the kernel would kill all models for one that runs out of memory."
            " The server stops such an instance first if it can; set memory_limit_mb to be safer"
        )
        while True:
            margin = self._tightest().available - self._keep_free // 2  # Loads give way earlier.
            if margin < 0 and self._serving:
                growth = {each: each.taken() - taken for each, taken in self._serving.items()}
                if growth[grown := max(growth, key=growth.__getitem__)] > self._keep_free // 4:
                    grown.abort(
                        f"it had grown by {growth[grown] // MIB} MiB, and the container's memory ran out"
                    )
                    await until(lambda: grown not in self._serving, time.monotonic() + 5)
            await asyncio.sleep(_until_next_check_s(margin))

    def _tightest(self) -> Memory:
        host = psutil.virtual_memory()
        return min(
            [Memory(host.total, host.available), *self._cgroups.memory()], key=lambda each: each.available
        )

    async def _watch(self) -> None:
        while self._loading:
            # Loads are aborted one at a time, because the last one's memory may not be back yet.
            margin = self._tightest().available - self._keep_free
            if margin < 0 and not any(each.shortage for each in self._loading):
                largest = max(self._loading, key=MemoryReservation.taken)
                largest.shortage = Exhausted(
                    f"the load left less than the reserve of {self._keep_free // MIB} MiB free",
                    Resource.MEMORY,
                )
                largest.abort("memory ran short")
            await asyncio.sleep(_until_next_check_s(margin))


def _until_next_check_s(margin: int) -> float:
    """No load could take this many bytes sooner."""
    return min(max(margin / _MAX_GROWTH_PER_S, _WATCH_S), _MAX_WATCH_S)


@contextlib.contextmanager
def first_to_be_killed(pid: int) -> Iterator[None]:
    """If memory runs out between two checks, the kernel should kill this process and no other."""
    score, before = Path(f"/proc/{pid}/oom_score_adj"), None
    with contextlib.suppress(OSError):
        before = score.read_text()
        score.write_text("1000")
    try:
        yield
    finally:
        for each in usage.family(pid) if before else []:
            with contextlib.suppress(OSError):
                Path(f"/proc/{each}/oom_score_adj").write_text(before or "0")
