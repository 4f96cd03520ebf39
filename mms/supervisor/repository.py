"""Loads and unloads by name alone, as the Open Inference Protocol's repository does."""

import asyncio
import os

from mms import sources
from mms.core.errors import NoSuchModel
from mms.core.registration import Registration
from mms.ipc.frames import Header
from mms.ipc.state import ModelStatus
from mms.loading.threads import in_thread
from mms.supervisor.host import Host
from mms.supervisor.models.admission import Admission
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy.loading import RELOADED, SYNCHRONOUS
from mms.supervisor.store.store import Store


class Repository:
    """It is the store if there is one, and otherwise the model roots."""

    def __init__(self, host: Host, registry: Registry, admission: Admission, store: Store | None) -> None:
        self._host, self._registry, self._admission, self._store = host, registry, admission, store

    async def names(self) -> Header:
        """The working folder may hold anything, so it is listed only if it is given as a root."""
        if self._store:
            return {"names": [each["modelName"] for each in (await self._store.entries())["entries"]]}
        roots = self._host.settings.model_root
        return {
            "names": await in_thread(lambda _: [name for each in roots for name in sources.entries(each)])
        }

    async def load(self, name: str) -> None:
        requested = [each for each in self._registry.with_name(name) if not each.policy.evictable]
        for model in requested:
            if model.status is ModelStatus.FAILED:
                await self._admission.load(model.registration, SYNCHRONOUS)
            else:
                await model.loaded()
                await self._admission.load(model.registration, RELOADED, replaces=model)
        if requested:
            return
        if self._store:
            await self._store.load_now(name)
            return
        roots = self._host.settings.model_root or (os.getcwd(),)
        if not (
            url := await in_thread(
                lambda _: next(filter(None, (sources.entry(each, name) for each in roots)), None)
            )
        ):
            raise NoSuchModel(f"there is no such model in {', '.join(roots)}")
        await self._admission.load(Registration(name, url, base=os.getcwd()), SYNCHRONOUS)

    async def unload(self, name: str) -> None:
        if self._store and await self._store.withdraw(name) and not self._registry.has(name):
            return
        await asyncio.gather(*map(self._registry.remove, self._registry.require(name, None)))
