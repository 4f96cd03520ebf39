"""Makes room by evicting models of the store."""

import asyncio
import functools
import time
from collections.abc import Callable

from mms.core import logs
from mms.core.errors import Exhausted, Resource
from mms.ipc.state import ModelStatus
from mms.supervisor.host import Host
from mms.supervisor.models.model import Model
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy import eviction

Measure = Callable[[Model, Resource], int]  # It says how much of a resource a model holds.

_POLL_S = 0.005
_DRAIN_AFTER_S = 1.0


class Evictor:
    def __init__(self, host: Host, registry: Registry) -> None:
        self._host, self._registry = host, registry
        # Under SageMaker's multi-model mode the platform evicts, and does so when it gets 507.
        self.is_enabled = bool(host.settings.store) and not host.settings.platform_managed

    async def make_room(
        self,
        shortage: Exhausted,
        measure: Measure,
        keep: Model | None,
        may_ease: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Return True once a new attempt is worth making, and False if evicting cannot help.

        It never evicts `keep`, and waits while `may_ease`. It raises `shortage` if the holders stay busy.
        """
        began, has_waited, measure = time.monotonic(), False, functools.cache(measure)
        draining: Model | None = None
        try:
            while (
                self.is_enabled and (now := time.monotonic()) < began + self._host.settings.model.load_timeout
            ):
                candidates = self._candidates(keep)
                residents = [self._resident(each, measure) for each in candidates]
                if victims := eviction.choose_victims(shortage, residents, now):
                    await self._evict(victims, "to make room")
                    return True
                if not eviction.can_help(shortage, residents) and not may_ease():
                    return has_waited
                if now - began > _DRAIN_AFTER_S:
                    serving = [self._resident(each, measure) for each in candidates if self._serves(each)]
                    key = eviction.choose_to_drain(shortage, serving, now, draining.key if draining else None)
                    draining = _move_drain(draining, self._registry.models[key] if key else None)
                await asyncio.sleep(_POLL_S)
                if any(each.is_gone for each in candidates):
                    return True
                has_waited = True
        finally:
            _move_drain(draining, None)
        raise shortage

    def is_unsettled(self, keep: Model) -> bool:
        """Whether resources are changing hands, because other models are loading or stopping."""
        return not all(map(self._serves, self._candidates(keep)))

    async def unload_idle(self, idle_s: float) -> None:
        residents = [self._resident(each, lambda model, resource: 0) for each in self._candidates(None)]
        await self._evict(eviction.idle(residents, idle_s, time.monotonic()), "as idle")

    def _candidates(self, keep: Model | None) -> list[Model]:
        """A model is not evicted while its replacement loads, because that load may fail."""
        models = [each for each in self._registry.all_models() if not each.is_gone]
        kept = {keep, keep and keep.owner, *(each.replaces for each in models)}
        return [each for each in models if each.is_stopping or (each.is_evictable and each not in kept)]

    def _serves(self, model: Model) -> bool:
        return model.status is ModelStatus.READY and self._registry.is_listed(model)

    def _resident(self, model: Model, measure: Measure) -> eviction.Resident:
        is_busy = not self._serves(model) or any(
            each.is_busy() for one in model.family for each in one.instances
        )
        holds = functools.partial(measure, model)
        return eviction.Resident(model.key, model.ready_at, model.last_served(), is_busy, holds)

    async def _evict(self, keys: list[str], why: str) -> None:
        models = [self._registry.models[key] for key in keys]
        for model in models:
            logs.for_model(model.name).info("evicted %s", why)
            self._host.totals.count("mms_evictions_total", model.name)
        await asyncio.shield(asyncio.gather(*map(self._registry.retire, models)))


def _move_drain(before: Model | None, after: Model | None) -> Model | None:
    """A draining model finishes its requests, while new ones wait for it to be loaded again."""
    for model, step in ((before, -1), (after, 1)):
        if model and before is not after:
            model.eviction_waiters += step
            model.changed()
    return after
