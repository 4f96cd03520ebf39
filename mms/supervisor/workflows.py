"""The models that workflows are made of. Each lives until its last owner has gone."""

import asyncio
import dataclasses
import itertools
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mms import sources
from mms.core.errors import BadRequest, Error
from mms.core.registration import Registration
from mms.ipc.plan import Plan
from mms.ipc.state import ModelStatus, WhilePending
from mms.loading.detection.workflow import WorkflowOptions
from mms.loading.threads import in_thread
from mms.settings.model import read_overrides
from mms.supervisor.host import Host
from mms.supervisor.models.model import Model

if TYPE_CHECKING:
    from mms.supervisor.models.registry import Registry


@dataclass(frozen=True)
class _Seat:
    """One alias of one workflow. It is published as a record of its own, with the model's instances."""

    owner: Model
    name: str
    version: str | None
    model: Model


class Members:
    def __init__(self, host: Host, registry: "Registry") -> None:
        self._host, self._registry = host, registry
        self._seats: dict[str, _Seat] = {}  # by the key of the record
        self._outsiders: dict[Model, frozenset[str]] = {}  # for every workflow, the names that it calls
        self._releases: dict[Model, asyncio.Future[Any]] = {}

    def models(self) -> list[Model]:
        return [seat.model for seat in self._seats.values()]

    def find(self, key: str) -> Model | None:
        return seat.model if (seat := self._seats.get(key)) else None

    async def check(self, name: str, outsiders: frozenset[str]) -> None:
        """Raises BadRequest unless these are models of the server, and none leads back to `name`."""
        reached, waiting = set(), set(outsiders)
        while waiting:
            reached |= waiting
            further = [names for model, names in self._outsiders.items() if model.name in waiting]
            waiting = set().union(*further) - reached
        if name in reached:
            raise BadRequest(
                f"The workflow is not valid: it forms a cycle, because it leads to {name} itself"
            )
        missing = {each for each in outsiders if not self._registry.has(each)}
        if missing and (store := self._host.settings.store):
            missing -= (await in_thread(lambda _: sources.entries(store))).keys()
        if missing:
            raise BadRequest(
                f"The workflow is not valid: it calls {', '.join(sorted(missing))}, which is unknown:"
                " not among its models or functions, not loaded, and not in the store"
            )

    async def gather(self, owner: Model, plan: Plan) -> Plan:
        """Load all of a workflow's members at once. Whatever the outcome, the owner must `release` them."""
        owner.annotate(is_workflow=True)
        options: WorkflowOptions = plan.options
        outsiders = options.definition.external_models
        await self.check(plan.name, outsiders)
        self._outsiders[owner] = outsiders
        version = owner.registration.version or plan.version
        keys = {
            alias: self._seat(_Seat(owner, f"{plan.name}:{alias}", version, self._obtain(wanted)))
            for alias, wanted in options.members.items()
        }
        await asyncio.gather(*(_loaded(alias, self._seats[key].model) for alias, key in keys.items()))
        return dataclasses.replace(plan, options=dataclasses.replace(options, keys=keys))

    async def release(self, owner: Model, timeout_s: float) -> None:
        """Return once the members that nobody else owns are gone."""
        self._outsiders.pop(owner, None)
        if keys := [key for key, seat in self._seats.items() if seat.owner is owner]:
            models = {self._seats.pop(key).model for key in keys}
            for key in keys:
                self._registry.publisher.drop(key)
            unlisted = models.difference(self._registry.models.values())
            gone = asyncio.gather(*(self._registry.remove(each, timeout_s) for each in unlisted))
            self._releases[owner] = gone
            gone.add_done_callback(lambda _: self._releases.pop(owner))
        if owner in self._releases:  # a failed load is stopped twice, and both must wait
            await asyncio.shield(self._releases[owner])

    def publish(self, model: Model) -> None:
        for key, seat in self._seats.items():
            if seat.model is model:
                changes: dict[str, Any] = {"key": key, "name": seat.name, "version": seat.version}
                self._registry.publisher.put(dataclasses.replace(model.record(), is_member=True, **changes))

    def _seat(self, seat: _Seat) -> str:
        # While the store reloads a workflow, the old one and the new one each have their members.
        plain = f"{seat.name}/{seat.version}" if seat.owner.registration.version else seat.name
        keys = itertools.chain([plain], (f"{plain}~{number}" for number in itertools.count(2)))
        self._seats[key := next(each for each in keys if each not in self._seats)] = seat
        self.publish(seat.model)
        return key

    def _obtain(self, wanted: Registration) -> Model:
        identity = _identity(wanted)
        for model in [*self.models(), *self._registry.models.values()]:
            # A model of the store is evicted and reloaded, so it cannot be relied on.
            is_fit = not (model.registration.is_from_store or model in self._outsiders)
            if (
                is_fit
                and model.status is not ModelStatus.FAILED
                and _identity(model.registration) == identity
            ):
                return model
        return Model(self._host, wanted, WhilePending.WAIT, self.publish, self)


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
