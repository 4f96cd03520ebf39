"""The models that workflows are made of. Each lives until its last owner has gone."""

import asyncio
import dataclasses
import functools
import itertools
import os
from typing import Any

from mms import sources
from mms.catalog import Trait
from mms.core.errors import BadRequest, Error
from mms.core.registration import Registration
from mms.ipc.plan import Plan
from mms.ipc.state import ModelStatus
from mms.loading.detection.workflow import WorkflowOptions
from mms.loading.threads import in_thread
from mms.settings.model import read_overrides
from mms.supervisor.models.admission import Admission
from mms.supervisor.models.model import Model
from mms.supervisor.models.registry import Alias, Registry
from mms.supervisor.policy.loading import OWNED


class WorkflowModels:
    def __init__(self, store_url: str | None, registry: Registry, admission: Admission) -> None:
        self._store_url, self._registry, self._admission = store_url, registry, admission
        self._external_models: dict[Model, frozenset[str]] = {}  # Each workflow calls these by name.

    async def check(self, name: str, external_models: frozenset[str]) -> None:
        """Raises BadRequest unless these are models of the server, and none leads back to `name`."""
        reached, waiting = set(), set(external_models)
        while waiting:
            reached |= waiting
            further = [names for model, names in self._external_models.items() if model.name in waiting]
            waiting = set().union(*further) - reached
        if name in reached:
            raise BadRequest(
                f"The workflow is not valid: it forms a cycle, because it leads to {name} itself"
            )
        missing = {each for each in external_models if not self._registry.has(each)}
        if missing and (store := self._store_url):
            missing -= (await in_thread(lambda _: sources.entries(store))).keys()
        if missing:
            raise BadRequest(
                f"The workflow is not valid: it calls {', '.join(sorted(missing))}, which is unknown:"
                " not among its models or functions, not loaded, and not in the store"
            )

    async def load_members(self, owner: Model, plan: Plan) -> Plan:
        """If the model is a workflow, load all its members at once. They are released when it stops."""
        if Trait.MEMBERS not in plan.traits:
            return plan
        options: WorkflowOptions = plan.options
        owner.changed()
        await self.check(plan.name, options.definition.external_models)
        self._external_models[owner] = options.definition.external_models
        owner.cleanups.append(functools.partial(self._release, owner))
        keys, members = {}, {}
        for alias, wanted in options.members.items():
            members[alias] = self._find_shared(wanted) or await self._admission.load(wanted, OWNED)
            keys[alias] = self._add(Alias(owner, f"{plan.name}:{alias}", owner.version, members[alias]))
        await asyncio.gather(*(_loaded(alias, model) for alias, model in members.items()))
        owner.dependencies = list(members.values())
        return dataclasses.replace(plan, options=dataclasses.replace(options, keys=keys))

    async def _release(self, owner: Model, timeout_s: float) -> None:
        """Return once the members that nobody else owns are gone."""
        del self._external_models[owner]
        registry = self._registry
        keys = [key for key, alias in registry.aliases.items() if alias.owner is owner]
        unlisted = {registry.drop_alias(key) for key in keys}.difference(registry.models.values())
        await asyncio.gather(*(registry.remove(each, timeout_s) for each in unlisted))

    def _add(self, alias: Alias) -> str:
        """Return its key. While the store reloads a workflow, the old one's keys are still taken."""
        plain = f"{alias.name}/{alias.version}" if alias.owner.registration.version else alias.name
        keys = itertools.chain([plain], (f"{plain}~{number}" for number in itertools.count(2)))
        key = next(each for each in keys if each not in self._registry.aliases)
        self._registry.put_alias(key, alias)
        return key

    def _find_shared(self, wanted: Registration) -> Model | None:
        """A model of the store is never shared, because it is evicted and reloaded."""
        identity, registry = _identity(wanted), self._registry
        for model in [*(each.model for each in registry.aliases.values()), *registry.models.values()]:
            is_shareable = not (model.policy.evictable or model in self._external_models)
            is_alive = model.status is not ModelStatus.FAILED
            if is_shareable and is_alive and _identity(model.registration) == identity:
                return model
        return None


def _identity(registration: Registration) -> tuple[str, dict[str, Any]]:
    url = registration.url
    if not sources.is_remote(url):
        url = os.path.realpath(os.path.join(registration.base or "", url.removeprefix("file://")))
    return url.rstrip("/"), read_overrides(registration.settings)


async def _loaded(alias: str, model: Model) -> None:
    try:
        await model.loaded()
    except Error as error:
        raise error.reworded(f"model {alias} of the workflow: {error}") from None
