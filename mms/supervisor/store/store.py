"""Loads the store's entries on first use, and keeps the loaded ones in step with it."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from mms import sources
from mms.catalog import TEXT_SUFFIXES
from mms.core import logs
from mms.core.errors import BadRequest, CannotFit, Conflict, Error, Exhausted, NoSuchModel, Unavailable
from mms.core.names import NESTING
from mms.core.registration import Registration
from mms.ipc.frames import Header
from mms.ipc.state import ModelStatus
from mms.loading.threads import in_thread
from mms.supervisor.host import Host
from mms.supervisor.models.admission import Admission
from mms.supervisor.models.evictor import Evictor
from mms.supervisor.models.model import Model
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy.loading import FROM_STORE
from mms.supervisor.releases.replay import FailedReplay
from mms.supervisor.resources.shortages import RETRY_AFTER_S, RecentFailures, as_load_error
from mms.supervisor.store import fingerprints, rules, stopped, views
from mms.supervisor.store.catalogue import Catalogue
from mms.supervisor.store.disk import Copy, Disk
from mms.supervisor.store.releases import Releases
from mms.supervisor.tasks import background

_SETTLE_S = 0.5  # An entry that changes within this time is still being written.


@dataclass(frozen=True)
class _Attempt:
    fingerprint: str
    was_short: bool = False
    when: float = field(default_factory=time.monotonic)

    @property
    def is_old(self) -> bool:
        return time.monotonic() - self.when > RETRY_AFTER_S


class Store:
    def __init__(self, host: Host, registry: Registry, admission: Admission, evictor: Evictor) -> None:
        assert host.settings.store
        self._host, self._registry, self._admission, self._evictor = host, registry, admission, evictor
        self._catalogue = Catalogue(host.settings.store)
        self._disk = Disk(host, evictor)
        self.releases = Releases(registry, self._disk, self._snapshot)
        self._poll_s = host.settings.store_poll or (10.0 if sources.is_remote(host.settings.store) else 2.0)
        self._work: dict[str, asyncio.Task[Error | None]] = {}  # A name has one load or reload at a time.
        self._tried: dict[str, _Attempt] = {}  # This has the latest attempt for each listed name.
        self._too_large = RecentFailures()  # These are not even fetched again until they change.
        self._withdrawn: set[str] = set()  # No request loads these.

    async def ensure(self, name: str) -> None:
        """Return once the name is listed. However many call, there is one download and one load."""
        while not self._registry.has(name):
            if name in self._withdrawn:
                raise NoSuchModel(f"Model {name} was unloaded through /v2/repository, and is not loaded yet.")
            task = self._work.get(name) or self._begin(name, self._load(name))
            await asyncio.wait([task])
            if task.cancelled():
                raise Conflict(f"The load of model {name} was cancelled.")
            if error := task.result():
                raise error

    async def load_now(self, name: str) -> None:
        """Load the entry as it is now, without waiting for a poll. Raises why it does not serve."""
        self._withdrawn.discard(name)
        await self._catalogue.refresh()
        await self._settled(name)
        self._tried.pop(name, None)
        await self._check(name)
        await self._settled(name)
        await self.ensure(name)
        if (model := self._registry.models.get(name)) and (model.error or model.reload_error):
            raise model.error or BadRequest(str(model.reload_error))

    async def reload(self, model: Model) -> None:
        """Replace a model with its entry as it is now. Raises Error if the old one stays."""
        name = model.registration.name

        async def work() -> None:
            if not (snapshot := await self._snapshot(name)):
                raise NoSuchModel(f"Model {name} is not in the store.")
            await self._deploy(name, snapshot, self._registry.models.get(name))
            self._tried[name] = _Attempt(snapshot.fingerprint)

        while name in self._work:
            await self._settled(name)
        if error := await self._begin(name, work()):
            raise error

    async def withdraw(self, name: str) -> bool:
        """Keep requests from loading the entry. The result says whether there is one."""
        if not await self._catalogue.find(name):
            return False
        self._withdrawn.add(name)
        await self.cancel_first_load(name)
        return True

    async def _settled(self, name: str) -> None:
        if task := self._work.get(name):
            await asyncio.wait([task])

    async def cancel_first_load(self, name: str) -> bool:
        """Return whether there was one. Such a model is not listed until it serves."""
        if self._registry.has(name) or not (task := self._work.get(name)):
            return False
        if not task.cancelling():
            task.cancel()
        await asyncio.wait([task])
        return True

    async def entries(self) -> Header:
        cached, rows = self._disk.names(), []
        nested = {
            name: each.registration.url
            for name, each in self._registry.models.items()
            if each.policy.evictable and NESTING in name
        }
        for name, url in sorted((nested | await self._catalogue.entries()).items()):
            model = self._registry.models.get(name)
            unloaded = "PENDING" if name in self._work else "CACHED" if name in cached else "STORED"
            status = model.status if model else unloaded
            if status != ModelStatus.READY and sources.is_remote(url) and url.endswith(TEXT_SUFFIXES):
                continue  # Only its content tells a model from a note.
            rows.append({"modelName": name, "modelUrl": logs.redact(url), "status": status})
        return {"entries": rows}

    async def follow(self) -> None:
        """Poll the store until cancelled."""
        background(self._unload_idle())
        try:
            while True:
                began = time.monotonic()
                await self._catalogue.refresh()
                if not self._catalogue.error:
                    await self._check_loaded()
                await asyncio.sleep(max(began + self._poll_s - time.monotonic(), self._poll_s / 2))
        finally:
            for task in list(self._work.values()):
                task.cancel()

    async def _unload_idle(self) -> None:
        while idle_s := self._host.settings.unload_idle:
            await asyncio.sleep(min(idle_s / 4, 1))
            await self._evictor.unload_idle(idle_s)

    def _begin(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[Error | None]:
        async def outcome() -> Error | None:
            try:
                await work
            except (Error, OSError) as error:
                return as_load_error(error)
            return None

        self._work[name] = task = background(outcome())
        task.add_done_callback(lambda _: self._work.pop(name))
        return task

    async def _snapshot(self, name: str) -> sources.Snapshot | None:
        url = await self._catalogue.find(name)
        return await in_thread(lambda _: sources.snapshot(url)) if url else None

    async def _load(self, name: str) -> None:
        good = next((each for each in self._disk.of(name) if each.has_served), None)
        try:
            snapshot = await self._snapshot(name) if not (good and self._catalogue.error) else good.snapshot
        except Unavailable:
            if not good:
                raise
            snapshot = good.snapshot
        if not snapshot:
            await self._disk.prune(name)
            raise NoSuchModel(f"Model {name} is not loaded yet, and is not in the store.", name=name)
        if good and good.snapshot.fingerprint == snapshot.fingerprint:
            good = None
        was_short = False
        try:
            if good:
                self.releases.check_not_refused(snapshot, good)
            await self._deploy_first(name, snapshot)
        except Unavailable:
            raise
        except Error as error:
            was_short = isinstance(error, Exhausted)
            if good and good in self._disk.of(name):
                _set_reload_error(await self._deploy_first(name, good.snapshot), error.message)
            elif was_short:
                raise
            elif isinstance(error, Conflict):  # An upload is under way, and the caller tries again.
                await asyncio.sleep(_SETTLE_S)
            elif not self._registry.has(name):
                self._admission.refuse(Registration(name, snapshot.url), FROM_STORE, error)
        self._tried[name] = _Attempt(snapshot.fingerprint, was_short)

    async def _deploy_first(self, name: str, snapshot: sources.Snapshot) -> Model:
        self._too_large.check(key := (name, snapshot.fingerprint))
        self._admission.check_slots()  # A download for nothing could push cached copies off the disk.
        try:
            return await self._deploy(name, snapshot, None)
        except CannotFit as error:
            self._too_large.remember(key, error)
            raise

    async def _deploy(self, name: str, snapshot: sources.Snapshot, old: Model | None) -> Model:
        """Load the entry beside the old model, if there is one, and then hand over."""
        if not sources.is_remote(snapshot.url):  # Its links must not lead out of the roots.
            await in_thread(lambda _: self._host.loader.local_path(snapshot.url, base="/"))
        copy = await self._disk.fetch(name, snapshot, keep=old)
        try:
            return await self.releases.pauses.run(name, lambda: self._load_copy(copy, old))
        finally:
            copy.is_held = False

    async def _load_copy(self, copy: Copy, old: Model | None) -> Model:
        """Load as many of its versions as work together. Raises the first attempt's Error."""
        name, snapshot, stored = copy.name, copy.snapshot, self._registry.stored
        prints = await in_thread(lambda _: fingerprints.with_shared_files(snapshot))
        marks = stopped.reasons(stored, name, snapshot)
        has_changed = old and snapshot.fingerprint != self._tried.get(name, _Attempt("")).fingerprint
        mended = next(iter(views.versions_in(copy.folder)), None) if has_changed else None
        rule = rules.Rule(stored, name, copy.folder, snapshot)
        errors: list[Error] = []
        for view in views.views(copy.folder, not old, rule.versions):
            wanted = Registration(
                name,
                snapshot.url,
                rule.settings,
                stopped=marks,
                may_be_mended=mended,
                store_copy=str(view),
                fingerprints=prints,
            )
            try:
                model = await self._admission.load(wanted, FROM_STORE, replaces=old)
            except (Exhausted, Unavailable, Conflict):
                raise
            except FailedReplay as failure:
                if old:
                    self.releases.keep_refusal(snapshot, old, failure)
                raise
            except Error as error:
                errors.append(error.reworded(error.message.replace(str(view), snapshot.url)))
            else:
                copy.has_served = True
                copy.models = [each for each in copy.models if not each.is_gone] + [model]
                background(self._disk.prune(name, keep=copy))
                rule.commit()
                if old:
                    stopped.keep(stored, name, snapshot, model.registration.stopped)
                _set_reload_error(model, errors[0].message if errors else _unserved_version(copy, model))
                return model
        raise errors[0]

    async def _check_loaded(self) -> None:
        loaded = [name for name, each in self._registry.models.items() if each.policy.evictable]
        self._tried = {
            name: each for name, each in self._tried.items() if name in loaded or name in self._work
        }
        for start in range(0, len(loaded), 8):
            await asyncio.gather(*map(self._check, loaded[start : start + 8]))

    async def _check(self, name: str) -> None:
        try:
            snapshot = await self._snapshot(name)
        except Error:
            return  # The store is unreachable, so the model stays as it is.
        model = self._registry.models.get(name)
        if not model or not model.policy.evictable or name in self._work:
            return
        tried = self._tried.get(name, _Attempt(""))
        changed = not snapshot or snapshot.fingerprint != tried.fingerprint
        if model.status is ModelStatus.FAILED:
            if changed or tried.is_old:
                await self._registry.remove(model)  # Its next request tries again.
        elif changed or (tried.was_short and tried.is_old):
            self._begin(name, self._reload(model, snapshot))

    async def _reload(self, model: Model, snapshot: sources.Snapshot | None) -> None:
        name, log = model.name, logs.for_model(model.name)
        await asyncio.sleep(min(_SETTLE_S, self._poll_s))
        with contextlib.suppress(Unavailable, Conflict):  # The next poll tries again.
            again = await self._snapshot(name)
            if (again and again.fingerprint) != (snapshot and snapshot.fingerprint):
                return
            if self._registry.models.get(name) is not model:
                return
            if not snapshot:
                log.info("removed from the store")
                self._registry.retire(model)
                return
            was_short = False
            try:
                await self._deploy(name, snapshot, model)
                log.info("reloaded from the store")
            except (Unavailable, Conflict):
                raise
            except (Error, OSError) as cause:
                error = as_load_error(cause)
                log.warning("the new upload is not served, and the old one stays: %s", error)
                _set_reload_error(model, error.message)
                was_short = isinstance(error, Exhausted)
            self._tried[name] = _Attempt(snapshot.fingerprint, was_short)


def _set_reload_error(model: Model, message: str | None) -> None:
    model.reload_error = message
    model.changed()


def _unserved_version(copy: Copy, model: Model) -> str | None:
    """A highest version that holds no model is most likely an upload that stopped half way."""
    versions, plan = views.versions_in(copy.folder), model.plan
    served = plan.servables.get(plan.name) if plan else None
    if versions and served and int(versions[0]) > max(served):
        return f"version {versions[0]} holds no model, so version {max(served)} is served"
    return None
