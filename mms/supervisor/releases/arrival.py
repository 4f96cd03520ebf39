"""What happens between the start of a model and its first request: its companions, and the replay gate."""

import dataclasses
from typing import Any

from mms.client import versions
from mms.core import logs
from mms.core.errors import BadRequest, Error
from mms.core.versions import NO_SHADOW
from mms.ipc.plan import Plan
from mms.ipc.state import ModelRecord, ModelStatus
from mms.settings.model import ModelSettings
from mms.supervisor.models.model import Model
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy.loading import ASYNCHRONOUS, SYNCHRONOUS, Listing
from mms.supervisor.releases import companions
from mms.supervisor.releases.companions import Companions
from mms.supervisor.releases.replay import FailedReplay, ReplayGate


def records_of(models: list[Model]) -> list[ModelRecord]:
    return [record for each in models for record in each.records() if not record.is_shadow]


class Arrival:
    def __init__(self, registry: Registry, loader: Companions, gate: ReplayGate) -> None:
        self._registry, self._companions, self._gate = registry, loader, gate

    async def before_start(self, model: Model, plan: Plan) -> Plan:
        """A model that is listed while it loads must be kept from requests by the time that it is ready."""
        is_new = model.policy.needs_free_name and bool(plan.version and self._serving(model))
        if is_new and not plan.settings.replay:
            gate = _gate_of(self._serving(model), plan.settings)
            plan = dataclasses.replace(plan, settings=dataclasses.replace(plan.settings, **gate))
            model.registration = dataclasses.replace(
                model.registration, settings=model.registration.settings | gate
            )
        if model.policy in (SYNCHRONOUS, ASYNCHRONOUS) and not model.registration.version:
            plan = _checked_rule(plan)
        model.is_on_trial = is_new and plan.replay != "off" and plan.settings.pin != plan.version
        return plan

    async def after_start(self, model: Model) -> None:
        assert model.plan
        if model.policy.listing is Listing.NEVER:
            if model.registration.is_member and not model.owner:
                await self._load_companions(model)
            return
        if model.plan.replay == "off":
            _give_another_chance(model)
        await self._load_companions(model)
        if model.plan.replay == "off" or not (model.is_on_trial or model.replaces):
            return
        before = records_of(serving := self._serving(model))
        answering = versions.shares(before, model.name) if before else {}
        recent = await self._gate.recent((one for each in serving for one in each.family), answering)
        # With no requests, a stopped version would pass untried.
        if recent and model.registration.may_be_mended in model.registration.stopped:
            _give_another_chance(model)
            await self._load_companions(model)
        tried = {model.plan.settings.pin}
        while version := next((each for each in self._candidates(model) if each not in tried), None):
            tried.add(version)
            try:
                await self._gate.check(
                    model.companions.get(version, model), version, model.plan.settings, recent
                )
            except FailedReplay as failure:
                stopped = model.registration.stopped | {version: failure.reason}
                has_others = set(versions.known(model.records(), model.name)) - stopped.keys()
                if model.replaces and (version in answering or not has_others):
                    raise  # Only the old model has what serves now.
                model.registration = dataclasses.replace(model.registration, stopped=stopped)
                await self._load_companions(model)
        if passed := self._candidates(model):
            await self._gate.hand_over(model, passed[-1], recent)
        model.is_on_trial = False
        model.changed()
        if model.policy.stored and self._registry.is_listed(model):
            self._registry.stored.put(model.registration)

    def _serving(self, new: Model) -> list[Model]:
        others = self._registry.with_name(new.registration.name)
        return [each for each in others if each is not new and each.status is ModelStatus.READY]

    def _candidates(self, model: Model) -> list[str]:
        """The versions that would get requests."""
        if model.is_on_trial:
            return [str(model.version)]
        shares = versions.shares(records_of([model]), model.name)
        return [each for each in shares if each not in model.registration.stopped]

    async def _load_companions(self, model: Model) -> None:
        assert model.plan
        try:
            await self._companions.load(
                model, companions.needed(model, model.plan.settings, model.registration.stopped)
            )
        except Error as error:  # Its share goes to the others.
            logs.for_model(model.name).warning(error.message)


def _gate_of(serving: list[Model], new: ModelSettings) -> dict[str, Any]:
    """A gate that was set for a name holds for its next version too."""
    gated = [each.plan.settings for each in serving if each.plan and each.plan.settings.replay]
    if not gated:
        return {}
    is_default = new.replay_tolerance == ModelSettings.replay_tolerance
    return {
        "replay": gated[-1].replay,
        "replay_tolerance": (gated[-1] if is_default else new).replay_tolerance,
    }


def _give_another_chance(model: Model) -> None:
    """Free the stopped version that an upload may have mended."""
    wanted = model.registration
    stopped = {key: value for key, value in wanted.stopped.items() if key != wanted.may_be_mended}
    model.registration = dataclasses.replace(wanted, stopped=stopped)


def _checked_rule(plan: Plan) -> Plan:
    """Raises BadRequest. A pin gets only a note, because it may wait for a further load of the name."""
    settings = plan.settings
    if not (known := [*plan.folder_versions] or [*map(str, sorted(plan.servables.get(plan.name, ())))]):
        return plan
    shadows = [settings.shadow] if settings.shadow not in (None, NO_SHADOW) else []
    for setting, named in (("traffic", settings.weights), ("shadow", shadows)):
        if unknown := [each for each in named if each not in known]:
            raise BadRequest(f"{setting} names version {unknown[0]}, and the model has {', '.join(known)}")
    if settings.pin and settings.pin.lstrip("0") not in (each.lstrip("0") for each in known):
        note = (
            f"default_version is {settings.pin}, and the model has {', '.join(known)}, so the highest answers"
        )
        return dataclasses.replace(plan, notes=(*plan.notes, note))
    return plan
