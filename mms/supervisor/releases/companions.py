"""Further versions from a model's own files, each in processes of its own.

Code in numbered folders needs one for each version that is in use. A model that holds all its versions needs
one only for a shadow. They last as long as their owner, or until nothing has needed them for `max_idle_time`.
"""

import asyncio
import dataclasses
import functools
from collections.abc import Container

from mms.core.errors import Error
from mms.ipc.state import ModelStatus
from mms.settings.model import ModelSettings
from mms.supervisor.models.admission import Admission
from mms.supervisor.models.model import Model
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy.loading import OWNED


def needed(owner: Model, settings: ModelSettings, stopped: Container[str]) -> list[str]:
    assert owner.plan
    shadow = None if owner.registration.is_member else settings.shadow  # A workflow's calls are not copied.
    if folders := owner.plan.folder_versions:
        wanted = {*settings.answering(folders, stopped), shadow}
        return [each for each in folders if each in wanted and each != owner.version]
    inner = [] if owner.version else list(map(str, owner.plan.servables.get(owner.name, ())))
    return [each for each in inner if each == shadow and len(inner) > 1]


class Companions:
    def __init__(self, registry: Registry, admission: Admission) -> None:
        self._registry, self._admission = registry, admission

    async def begin(self, owner: Model, version: str) -> Model:
        """Start to load the version, unless that was done before."""
        assert owner.plan
        if not (companion := owner.companions.get(version)):
            wanted = dataclasses.replace(
                owner.registration,
                version=version,
                only_version=version,
                folder=owner.plan.source,
                stopped={},
            )
            companion = await self._admission.load(wanted, OWNED)  # This does not wait for anything.
            if not owner.companions:
                owner.cleanups.append(functools.partial(self._release, owner))
            companion.owner, owner.companions[version] = owner, companion
            owner.changed()
        return companion

    async def load(self, owner: Model, versions: list[str]) -> None:
        """Wait for all, and try one again that has failed before. Raises the first cause."""
        for version in versions:
            if (earlier := owner.companions.get(version)) and earlier.status is ModelStatus.FAILED:
                self._drop(owner, version)
        loading = [await self.begin(owner, each) for each in versions]
        results = await asyncio.gather(*(each.loaded() for each in loading), return_exceptions=True)
        for version, result in zip(versions, results, strict=True):
            if isinstance(result, Error):
                raise result.reworded(f"version {version} cannot be loaded: {result}")

    def drop_idle(self, owner: Model, now: float) -> None:
        assert owner.plan
        settings = owner.plan.settings
        for version in owner.companions.keys() - needed(owner, settings, owner.registration.stopped):
            companion = owner.companions[version]
            is_busy = companion.status is ModelStatus.PENDING or any(
                each.is_busy() for each in companion.instances
            )
            last_used = max(companion.created_at, companion.ready_at, companion.last_served())
            if not is_busy and now - last_used > settings.max_idle_time:
                self._drop(owner, version)

    def _drop(self, owner: Model, version: str) -> None:
        companion = owner.companions.pop(version)
        owner.changed()
        self._registry.retire(companion)

    async def _release(self, owner: Model, timeout_s: float) -> None:
        companions, owner.companions = owner.companions, {}
        owner.changed()
        await asyncio.gather(*(self._registry.remove(each, timeout_s) for each in companions.values()))
