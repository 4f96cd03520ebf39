"""Makes room for a load before it starts, by evicting models of the store."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from mms.core import logs
from mms.core.errors import CannotFit, Error, Exhausted, Resource
from mms.ipc.state import ModelStatus
from mms.supervisor.host import Host
from mms.supervisor.models.model import Model
from mms.supervisor.policy import eviction
from mms.supervisor.resources.shortages import as_cannot_fit

if TYPE_CHECKING:
    from mms.supervisor.models.registry import Registry

T = TypeVar("T")

_POLL_S = 0.005
_PATIENCE_S = 1.0  # before a model that is never idle is asked to yield


class Room:
    def __init__(self, host: Host, registry: "Registry") -> None:
        self._settings, self._totals, self._registry = host.settings, host.totals, registry
        # Under SageMaker's multi-model mode the platform evicts, and does so when it gets 507.
        self._evicts = bool(host.settings.store) and not host.settings.platform_managed
        self._queue = asyncio.Lock()  # first come, first served
        self._reserved = 0
        self._asked: Counter[Model] = Counter()  # to yield, and by how many loads

    @contextlib.asynccontextmanager
    async def seat(self) -> AsyncIterator[None]:
        """Holds a place under `--max-models`, for a model that is not listed yet."""
        async with self._queue:
            while (limit := self._settings.max_models) and self._taken() >= limit:
                full = Exhausted(
                    f"{limit} models are loaded, which is the limit set by --max-models", Resource.MODEL_SLOTS
                )
                await self.evict(full, others_may_help=lambda: bool(self._reserved))
            self._reserved += 1
        try:
            yield
        finally:
            self._reserved -= 1

    async def fit(self, load: Callable[[], Awaitable[T]], spare: Model | None = None) -> T:
        """Try a load again after each eviction, for as long as it is short of memory or ports.

        Raises CannotFit if it is still short after all that could go has gone. `spare` is never evicted.
        """
        has_evicted = False
        while True:
            try:
                return await load()
            except CannotFit:
                raise
            except Exhausted as error:
                try:
                    await self.evict(error, lambda: bool(self._registry.arriving), spare)
                except Error:
                    if has_evicted and not self._residents(error, spare):
                        raise as_cannot_fit(error) from None
                    raise
                has_evicted = True

    async def evict(
        self, shortage: Exhausted, others_may_help: Callable[[], bool], spare: Model | None = None
    ) -> None:
        """Return once something has gone. Raises `shortage` if nothing ever will."""
        began = time.monotonic()
        yielding: Model | None = None
        try:
            while self._evicts and (now := time.monotonic()) - began < self._settings.model.load_timeout:
                if self._registry.leaving:
                    await asyncio.sleep(_POLL_S)
                    if not self._registry.leaving:
                        return
                residents = self._residents(shortage, spare)
                if key := eviction.victim(residents, now):
                    await self._remove(key, "to make room")
                    return
                if not residents and not self._registry.leaving and not others_may_help():
                    if now - began > _POLL_S:  # what it waited for has gone by itself
                        return
                    break
                if now - began > _PATIENCE_S:
                    chosen = yielding.registration.key if yielding else None
                    yielding = self._ask_to_yield(eviction.must_yield(residents, now, chosen), yielding)
                await asyncio.sleep(_POLL_S)
        finally:
            self._ask_to_yield(None, yielding)
        raise shortage

    async def unload_idle(self, idle_s: float) -> None:
        keys = eviction.idle(self._residents(), idle_s, time.monotonic())
        await asyncio.gather(*(self._remove(key, "as idle") for key in keys))

    def _taken(self) -> int:
        alive = sum(each.status is not ModelStatus.FAILED for each in self._registry.models.values())
        return alive + self._reserved + (len(self._registry.leaving) if self._evicts else 0)

    def _residents(
        self, shortage: Exhausted | None = None, spare: Model | None = None
    ) -> list[eviction.Resident]:
        """Those that may go, and whose going would ease the shortage."""
        on_gpu = shortage and shortage.resource is Resource.GPU_MEMORY
        return [
            eviction.Resident(key, model.ready_at, model.pool.last_served(), model.pool.in_flight())
            for key, model in self._registry.models.items()
            if model.registration.is_from_store
            and model is not spare
            and model.status is ModelStatus.READY
            and model.pool
            and not model.pool.plan.settings.pinned
            and (not on_gpu or any(each.process.gpu is not None for each in model.instances))
        ]

    def _ask_to_yield(self, key: str | None, before: Model | None) -> Model | None:
        """A yielding model finishes its requests, while new ones wait for its next turn."""
        model = self._registry.models.get(key or "")
        if model is not before:
            self._asked += Counter(filter(None, [model]))
            self._asked -= Counter(filter(None, [before]))
            for each in filter(None, (before, model)):
                each.annotate(draining_for_eviction=each in self._asked)
        return model

    async def _remove(self, key: str, why: str) -> None:
        if model := self._registry.models.get(key):
            logs.for_model(model.name).info("evicted %s", why)
            self._totals.count("mms_evictions_total", model.name)
            await asyncio.shield(self._registry.retire(model))  # the load that asked may be cancelled
