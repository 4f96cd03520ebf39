"""Changes to a loaded name: its scaling, its pin, its weights and its shadow."""

import asyncio
import contextlib
import dataclasses
import weakref
from typing import Any

from mms.client import versions
from mms.core import logs
from mms.core.errors import BadRequest, Conflict, Error, Exhausted, NotLoaded, Unavailable
from mms.core.versions import NO_SHADOW, NO_VERSION
from mms.ipc.frames import Header
from mms.ipc.samples import Sample
from mms.ipc.state import ModelRecord, ModelStatus
from mms.settings.model import RULE_SETTINGS, ModelSettings, read_overrides
from mms.supervisor.models.admission import Admission
from mms.supervisor.models.model import Model
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy.loading import RELOADED
from mms.supervisor.releases import companions
from mms.supervisor.releases.arrival import records_of
from mms.supervisor.releases.companions import Companions
from mms.supervisor.releases.replay import FailedReplay, ReplayGate
from mms.supervisor.store.store import Store


class Changes:
    """A name has one change at a time. One that raises Error has changed nothing."""

    def __init__(
        self,
        registry: Registry,
        admission: Admission,
        loader: Companions,
        gate: ReplayGate,
        store: Store | None,
    ) -> None:
        self._registry, self._admission, self._store = registry, admission, store
        self._companions, self._gate = loader, gate
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def update(self, name: str, version: str | None, changes: dict[str, Any], wait: bool) -> None:
        async with self._turns.setdefault(name, asyncio.Lock()):
            models = self._registry.require(name, version)
            if changes.get("version_policy") == "pinned" and version not in (None, NO_VERSION):
                changes = {"default_version": version} | changes
            if changes.keys() & RULE_SETTINGS:
                await self._change_rule(name, models, changes)
            else:
                self._apply(dict.fromkeys(models, changes))
        if wait:
            named = (one for each in self._registry.with_name(name) for one in each.family)
            await asyncio.gather(*(each.scaled() for each in named if each.pool and not each.error))

    async def rollback(self, name: str) -> Header:
        async with self._turns.setdefault(name, asyncio.Lock()):
            records = records_of(models := self._registry.require(name, None))
            current, lower = versions.rollback_order(records, name)
            errors: list[Error] = []
            for version in lower:
                try:
                    await self._change_rule(name, models, {"default_version": version})
                except (Conflict, Exhausted, Unavailable):
                    raise
                except Error as error:  # A folder shows that it is broken only when it is loaded.
                    errors.append(error)
                else:
                    return {"from": current, "to": version}
        cause = f"Model {name} answers with version {current}, and has none below it to go back to."
        raise errors[0] if errors else Conflict(cause)

    async def load_version(self, name: str, version: str) -> None:
        """Start to load a folder's version for a request that names it."""
        for model in self._registry.with_name(name):
            if model.plan and version in model.plan.folder_versions and not model.is_stopping:
                await self._companions.begin(model, version)

    def drop_idle(self, now: float) -> None:
        for model in [each for each in self._registry.models.values() if each.companions]:
            if model.registration.name not in self._turns:
                self._companions.drop_idle(model, now)

    async def _change_rule(self, name: str, named: list[Model], changes: dict[str, Any]) -> None:
        """The rule holds for every model of the name, and the other changes only for the `named`."""
        models = self._registry.with_name(name)
        before = records_of(models)
        changes = _completed(changes, named, versions.known(before, name), versions.stopped_of(before))
        rule, pin = _rule_in(changes), changes.get("default_version")
        if reloaded := next((each for each in models if self._needs_reload(each, pin)), None):
            await self._reload(reloaded, changes, pin)
            return
        planned = {each: changes if each in named else rule for each in models}
        async with self._changing_rule(name, rule):
            await self._put_in_force(name, planned, rule)

    def _changing_rule(self, name: str, rule: dict[str, Any]) -> contextlib.AbstractAsyncContextManager[None]:
        return self._store.releases.changing_rule(name, rule) if self._store else contextlib.nullcontext()

    async def _put_in_force(
        self, name: str, planned: dict[Model, dict[str, Any]], rule: dict[str, Any]
    ) -> None:
        models, pin = list(planned), rule.get("default_version")
        before, ready = records_of(models), [each for each in models if each.serves]
        after = {each: each.changed_by(planned[each])[1].settings for each in ready or models}
        released = {pin, *(each for one in after.values() for each in one.weights if "traffic" in rule)}
        for model, settings in after.items():
            await self._companions.load(
                model, companions.needed(model, settings, model.registration.stopped.keys() - released)
            )
        await self._try_new_versions(name, after, before, released, pin)
        if models != self._registry.with_name(name):
            raise Conflict(f"Model {name} was loaded or unloaded meanwhile. Try again.")
        self._release(models, released)
        self._apply(planned, also_unready=True)
        logs.for_model(name).info("its rule is now %s", ", ".join(f"{k}={v}" for k, v in rule.items() if v))

    async def _try_new_versions(
        self,
        name: str,
        after: dict[Model, ModelSettings],
        before: list[ModelRecord],
        released: set[Any],
        pin: str | None,
    ) -> None:
        """A version above all that answer, or one that was stopped, passes the gate to get a share."""
        records = [
            dataclasses.replace(
                record,
                settings=settings,
                stopped={k: v for k, v in record.stopped.items() if k not in released},
            )
            for model, settings in after.items()
            for record in records_of([model])
        ]
        answering, known = versions.shares(before, name), versions.known(before, name)
        suspect = {*known[known.index([*answering][-1]) + 1 :], *versions.stopped_of(before)} - {pin}
        for version in suspect.intersection(versions.shares(records, name)):
            target = versions.find(records, name, version)
            model = self._registry.find(target.model.key) if target else None
            if model and model.plan:
                plan = dataclasses.replace(model.plan, settings=after[model.owner or model])
                if plan.replay != "off":
                    recent = await self._gate.recent(
                        (one for each in after for one in each.family), answering
                    )
                    await self._replay(model, version, plan.settings, recent)

    async def _replay(
        self, model: Model, version: str, settings: ModelSettings, recent: list[Sample]
    ) -> None:
        if recent and not model.version:  # A crash must not reach the callers of its other versions.
            await self._companions.load(model, [version])
        try:
            await self._gate.check(model.companions.get(version, model), version, settings, recent)
        except FailedReplay as failure:
            owner = model.owner or model
            stopped = owner.registration.stopped | {version: failure.reason}
            owner.registration = dataclasses.replace(owner.registration, stopped=stopped)
            owner.changed()
            self._registry.stored.put(owner.registration)
            if self._store:
                self._store.releases.keep_stopped(owner, version, failure.reason)
            raise

    def _needs_reload(self, model: Model, pin: str | None) -> bool:
        """Whether only a new load of its files can bring the pinned version."""
        if not (model.plan and pin):
            return False
        is_kept_out = (
            bool(model.reload_error) and pin in self._registry.stored.entry(model.registration.name).stopped
        )
        is_among = pin in versions.known([model.record()], model.name)
        has_lost_it = model.status is ModelStatus.FAILED and is_among and bool(model.plan.folder_versions)
        return has_lost_it or (model.policy.evictable and is_kept_out)

    async def _reload(self, model: Model, changes: dict[str, Any], pin: str | None) -> None:
        old, stored = model.registration, self._registry.stored
        if not (self._store and model.policy.evictable):
            stopped = {key: value for key, value in old.stopped.items() if key != pin}
            wanted = dataclasses.replace(old, settings=old.settings | changes, stopped=stopped)
            await self._admission.load(wanted, RELOADED, replaces=model)
            return
        earlier = stored.entry(old.name)
        marks = {key: value for key, value in earlier.stopped.items() if key != pin}
        entry = dataclasses.replace(earlier, settings=old.settings | changes, stopped=marks)
        async with self._changing_rule(old.name, _rule_in(changes)):
            stored.put_entry(old.name, entry)
        try:
            await self._store.reload(model)
        except BaseException:
            stored.put_entry(old.name, earlier)
            raise

    def _release(self, models: list[Model], released: set[Any]) -> None:
        """The operator or the gate has vouched for these versions."""
        for model in models:
            name, stopped = model.registration.name, model.registration.stopped
            kept = {key: value for key, value in stopped.items() if key not in released}
            model.registration = dataclasses.replace(model.registration, stopped=kept)
            if model.policy.evictable:
                entry = self._registry.stored.entry(name)
                marks = {key: value for key, value in entry.stopped.items() if key not in released}
                self._registry.stored.put_entry(name, dataclasses.replace(entry, stopped=marks))

    def _apply(self, planned: dict[Model, dict[str, Any]], also_unready: bool = False) -> None:
        """A model that is not ready keeps a rule for its next load."""
        checked = [
            (each, changes, *each.changed_by(changes))
            for model, changes in planned.items()
            for each in model.family
            if each.status is ModelStatus.READY or not (also_unready or each.owner or model.serves)
        ]
        for model, changes in planned.items():
            if model.status is not ModelStatus.READY:
                model.keep_for_later(changes)
                self._registry.stored.put(model.registration)
        for model, changes, registration, plan in checked:
            if not model.owner:
                self._registry.stored.put(registration)
            model.update(registration, plan, resize="min_worker" in changes)


def _rule_in(changes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in changes.items() if key in RULE_SETTINGS}


def _completed(
    changes: dict[str, Any], named: list[Model], known: list[str], stopped: dict[str, str]
) -> dict[str, Any]:
    """The changes with the policy that they imply. Raises Error for a version that is unknown."""
    read, name = read_overrides(changes), named[0].name
    if "traffic" in read and "default_version" in read:
        raise BadRequest(
            "Weights and a pin replace each other, so set only one of traffic and default_version."
        )
    if "default_version" in read:
        pin = _spelled(read["default_version"], [*known, *stopped])
        if not pin:
            raise NotLoaded(f"Model {name} version {read['default_version']} is not loaded yet.")
        changes = {"version_policy": "pinned", "traffic": None} | changes | {"default_version": pin}
    elif (
        read.get("version_policy") == "pinned"
        and len(named) == 1
        and not (named[0].plan and named[0].plan.settings.default_version)
    ):
        changes = changes | {"default_version": versions.names(named[0].record(), name)[-1]}
    weighted = [each.partition(":")[0] for each in read["traffic"].split(",")] if "traffic" in read else []
    shadow = [read["shadow"]] if read.get("shadow", NO_SHADOW) != NO_SHADOW else []
    if unknown := [each for each in (*weighted, *shadow) if each not in known]:
        cause = f"The replay gate stopped it: {stopped[unknown[0]]}." if unknown[0] in stopped else ""
        raise BadRequest(
            f"Model {name} has no version {unknown[0]}; it has {', '.join(known)}. {cause}".strip()
        )
    if shadow and len(known) == 1:
        raise BadRequest(f"Version {shadow[0]} is the only one of model {name}, so it cannot be a shadow.")
    if weighted:
        changes = (
            {"version_policy": "weighted", "default_version": None} | changes | {"traffic": read["traffic"]}
        )
    return changes


def _spelled(version: str, known: list[str]) -> str | None:
    """A numbered folder answers to `01` too."""
    spellings = (version, str(int(version)) if version.isdecimal() and len(version) < 19 else version)
    return next((each for each in spellings if each in known), None)
