"""The one way in for every model: a slot, a plan, and a start that evicts others if it must."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from mms.core import logs
from mms.core.errors import CannotFit, Conflict, Error, Exhausted, Resource, Unavailable
from mms.core.names import UNKNOWN
from mms.core.registration import Registration
from mms.ipc.plan import Plan
from mms.ipc.state import ModelStatus
from mms.supervisor.host import Host
from mms.supervisor.models.evictor import Evictor, Measure
from mms.supervisor.models.model import Model
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy.loading import Listing, LoadPolicy
from mms.supervisor.resources.shortages import RecentFailures, as_cannot_fit, as_load_error
from mms.supervisor.tasks import background


class Admission:
    def __init__(self, host: Host, registry: Registry, evictor: Evictor) -> None:
        # Each of these may load what a model depends on, and returns the plan to go on with.
        self.before_start: list[Callable[[Model, Plan], Awaitable[Plan]]] = []
        # These run once it has started, and before it replaces another. They may raise Error.
        self.after_start: list[Callable[[Model], Awaitable[None]]] = []
        self._host, self._registry, self._evictor = host, registry, evictor
        self._slot_queue = asyncio.Lock()
        self._failures = RecentFailures()

    async def load(self, wanted: Registration, policy: LoadPolicy, replaces: Model | None = None) -> Model:
        """Return the model once it serves or, in the background, once it has a slot.

        A call that raises leaves nothing behind. The model that it `replaces` serves until the new one does.
        """
        registry, model = self._registry, Model(self._host, wanted, policy, replaces)
        self._check_allowed(model)
        if registry.publisher.has_started:  # The models that a server starts with may draw on the reserve.
            self._host.disk_reserve.require_room()
        took_slot = policy.counts_toward_limit and not replaces and await self._reserve_slot(model)
        self._check_allowed(model)
        earlier_settings = replaces.registration.settings if replaces else {}
        failed = registry.models.get(model.key) if model.key in registry.stored else None
        registry.track(model)
        if policy.listing is Listing.AT_ONCE:
            registry.put(model)
        model.loading = background(self._load(model, took_slot))
        try:
            if not policy.in_background:
                await model.loaded()
                await asyncio.wait([model.loading])
                if model.error:
                    raise model.error
            if policy.listing is Listing.WHEN_READY:
                self._hand_over(model, earlier_settings)
            if policy.stored and registry.is_listed(model):
                registry.stored.put(model.registration)
        except BaseException:
            if failed and registry.is_listed(model):  # It stays stored, so it stays listed.
                registry.put(failed)
            await asyncio.shield(registry.remove(model))
            raise
        return model

    def refuse(self, wanted: Registration, policy: LoadPolicy, error: Error) -> None:
        """List a model as failed, so that its requests get the cause and start no new load."""
        model = Model(self._host, wanted, policy)
        model.fail(error)
        self._registry.put(model)

    def _check_allowed(self, model: Model) -> None:
        # Jobs run until the front end has drained, and a refusal would fail one for good.
        if self._registry.is_closed and model.policy.listing is not Listing.NEVER:
            raise Unavailable("The server is stopping.")
        if not model.policy.needs_free_name:
            return
        name, version = model.registration.name, model.registration.version
        for other in self._registry.with_name(name):
            taken = other.version if other.has_own_version else other.registration.version
            if other.status is not ModelStatus.FAILED and version in (None, taken):
                raise Conflict(f"Model {name}{f' version {version}' if version else ''} is already loaded.")

    def check_slots(self) -> None:
        """Raises Exhausted if models that are never evicted have every slot."""
        holders = filter(self._takes_slot, self._registry.all_models())
        fixed = sum(
            not (self._evictor.is_enabled and (each.is_evictable or each.is_stopping)) for each in holders
        )
        if (limit := self._host.settings.max_models) and fixed >= limit:
            raise _no_slot(limit)

    async def _reserve_slot(self, model: Model) -> bool:
        """Return whether another model lost its slot. It is the caller's if that tracks the model at once."""
        limit, took_slot, models = self._host.settings.max_models, False, self._registry.all_models
        async with self._slot_queue:
            while limit and sum(map(self._takes_slot, models())) >= limit:
                if model.policy.evictable:  # Any request can start such a load, so repeats must not evict.
                    self._failures.check(_source_of(model))
                took_slot = await self._evictor.make_room(
                    _no_slot(limit),
                    lambda other, _: self._takes_slot(other),
                    keep=model,
                    may_ease=lambda: any(each.replaces and not each.is_gone for each in models()),
                )
                if not took_slot:
                    raise _no_slot(limit)
        return took_slot

    def _takes_slot(self, model: Model) -> bool:
        """A stopping model keeps its slot only where a load can wait for it."""
        counts = model.policy.counts_toward_limit and not model.replaces
        is_alive = model.status is not ModelStatus.FAILED
        return counts and is_alive and (self._evictor.is_enabled or not model.is_stopping)

    async def _load(self, model: Model, took_slot: bool) -> None:
        began = time.monotonic()
        try:
            model.plan = await self._host.planner.prepare(model.registration, model.work_dir, model.cache)
            for step in self.before_start:
                model.plan = await step(model, model.plan)
            model.plan = await model.files.keep(model.plan)
            for note in model.plan.notes:
                logs.for_model(model.name).info(note)
            await self._start_with_eviction(model, model.plan, took_slot)
            for later in self.after_start:
                await later(model)
        except (Error, OSError) as error:
            self._fail(model, as_load_error(error))
        except Exception as error:
            self._fail(model, Error(f"cannot load {model.registration.url}: {error!r}"))
            raise
        else:
            logs.for_model(model.name).info("ready in %.2f s", time.monotonic() - began)
            self._host.totals.count("mms_loads_total", model.name, result="success")
            self._host.totals.count("mms_restarts_total", model.name, 0)

    async def _start_with_eviction(self, model: Model, plan: Plan, took_slot: bool) -> None:
        """Raises CannotFit, and remembers it, if room was made in vain."""
        measure = functools.partial(Model.holds, gpus=self._host.gpus.allowed(plan.settings.device))
        deadline, may_recheck, made_room = time.monotonic() + plan.settings.load_timeout, True, False
        while True:
            try:
                return await model.start()
            except Exhausted as error:
                shortage = error
            is_worth_evicting = not isinstance(shortage, CannotFit) and time.monotonic() < deadline
            lacks_memory = is_worth_evicting and shortage.resource is Resource.MEMORY
            if lacks_memory and await self._host.launcher.free_memory(plan):
                continue
            if is_worth_evicting and await self._make_room(model, shortage, measure):
                made_room = True
            elif is_worth_evicting and may_recheck and self._evictor.is_unsettled(model):
                may_recheck = False  # Its holder may have let go of the resource since the attempt.
            elif made_room:
                self._failures.remember(_source_of(model), failure := as_cannot_fit(shortage))
                raise failure
            else:
                if took_slot:  # It may be tried again in a free slot, but it takes no other.
                    self._failures.remember(_source_of(model), as_cannot_fit(shortage))
                raise shortage

    async def _make_room(self, model: Model, shortage: Exhausted, measure: Measure) -> bool:
        self._failures.check(_source_of(model))
        return await self._evictor.make_room(shortage, measure, keep=model)

    def _fail(self, model: Model, error: Error) -> None:
        if isinstance(error, CannotFit) and self._host.settings.platform_managed:
            # On 507, SageMaker would unload the other models in vain.
            error = Error(f"{error}. It would not fit even with no other model loaded")
        # A name that never led to a model must not become a label.
        self._host.totals.count("mms_loads_total", model.name if model.pool else UNKNOWN, result="failure")
        model.fail(error)

    def _hand_over(self, model: Model, earlier_settings: dict[str, Any]) -> None:
        registry, old = self._registry, model.replaces
        if registry.models.get(model.key) is not old or (not old and registry.has(model.key)):
            raise Conflict(f"Model {model.registration.name} was loaded or unloaded meanwhile.")
        if old:  # Scaling that was changed during the load carries over. A change of rule cancels the load.
            before, after = earlier_settings.items(), old.registration.settings.items()
            if changes := dict(each for each in after if each not in before):
                for each in model.family:
                    if each.status is ModelStatus.READY:
                        each.update(*each.changed_by(changes), resize="min_worker" in changes)
        model.replaces = None
        registry.put(model)
        if old:
            registry.retire(old)


def _no_slot(limit: int) -> Exhausted:
    return Exhausted(
        f"{limit} models are loaded, which is the limit set by --max-models", Resource.MODEL_SLOTS
    )


def _source_of(model: Model) -> Hashable:
    """What decides whether a model fits. One that does not fit beside its predecessor may fit alone."""
    wanted = model.registration
    return wanted.location, wanted.template, repr(wanted.settings), bool(model.replaces)
