"""One model, from its registration until it is unloaded."""

import asyncio
import dataclasses
import shutil
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from mms.catalog import NO_CODE, NO_RUNTIME, Trait
from mms.core import logs
from mms.core.errors import Conflict, Error, Resource, Unavailable
from mms.core.registration import Registration
from mms.core.units import MIB
from mms.ipc.plan import Plan
from mms.ipc.state import InstanceState, ModelRecord, ModelStatus, companion_key
from mms.loading.cache import RequirementsCache
from mms.loading.loaded_files import LoadedFiles
from mms.settings.model import RULE_SETTINGS, ModelSettings, read_overrides
from mms.supervisor.host import Host
from mms.supervisor.models.instance import Instance
from mms.supervisor.models.pool import InstancePool
from mms.supervisor.policy import restart
from mms.supervisor.policy.loading import LoadPolicy
from mms.supervisor.tasks import background, until


class Model:
    """Whoever sets a field that its record shows must then call `changed`."""

    def __init__(
        self, host: Host, registration: Registration, policy: LoadPolicy, replaces: "Model | None" = None
    ) -> None:
        self.registration, self.policy, self.replaces = registration, policy, replaces
        self.status = ModelStatus.PENDING
        self.error: Error | None = None
        self.reload_error: str | None = None
        self.eviction_waiters = 0  # This many loads wait for it to drain.
        self.work_dir = host.paths.work / str(next(host.ids))
        self.files = LoadedFiles(host.paths, self.work_dir)
        self.cache = RequirementsCache(host.paths.cache, int(host.settings.max_requirements_mb * MIB))
        self.plan: Plan | None = None
        self.pool: InstancePool | None = None
        self.loading: asyncio.Task[None] | None = None  # Stopping cancels this.
        self.dependencies: list[Model] = []  # These are kept loaded for its sake.
        self.companions: dict[str, Model] = {}  # These are further versions from its files.
        self.owner: Model | None = None  # It is a companion of this model.
        self.is_on_trial = False  # It gets no requests until the replay gate has decided.
        self.replay_result: str | None = None
        self.watchers: list[Callable[[Model], None]] = []
        self.cleanups: list[Callable[[float], Awaitable[None]]] = []  # Each gets the timeout of the stop.
        self.created_at, self.ready_at = time.monotonic(), 0.0
        self.is_stopping = self.is_gone = False
        self.signatures: dict[str, Any] = {}  # Each servable's are as `signature.to_builtins` writes them.
        self._host, self._created = host, time.time()
        self._last_error: str | None = None
        self._failure: Error | None = None  # This is the latest since the last start or update.
        self._attempted, self._settled, self._cleaning = asyncio.Event(), asyncio.Event(), asyncio.Lock()

    @property
    def key(self) -> str:
        return self.registration.key

    @property
    def name(self) -> str:
        return self.plan.name if self.plan else self.registration.name

    @property
    def version(self) -> str | None:
        return self.registration.version or (self.plan.version if self.plan else None)

    @property
    def has_own_version(self) -> bool:
        return bool(self.plan and Trait.OWN_VERSION in self.plan.traits)

    @property
    def instances(self) -> list[Instance]:
        return self.pool.instances if self.pool else []

    @property
    def is_evictable(self) -> bool:
        return self.policy.evictable and not (self.plan and self.plan.settings.pinned)

    @property
    def notes(self) -> list[str]:
        """What a user should know about how it was loaded."""
        reported = next((each.process.report for each in self.instances if each.process.report), {})
        return [*(self.plan.notes if self.plan else ()), *reported.get("notes", ())]

    def last_served(self) -> float:
        return max(each.pool.last_served() if each.pool else 0.0 for each in self.family)

    @property
    def family(self) -> "list[Model]":
        return [self, *self.companions.values()]

    @property
    def serves(self) -> bool:
        """Its other versions go on when its own has failed."""
        return any(each.status is ModelStatus.READY for each in self.family)

    def records(self) -> list[ModelRecord]:
        """Its own record, and then its companions'."""
        records = [own := self.record()]
        for version, companion in self.companions.items():
            record = dataclasses.replace(
                companion.record(),
                key=companion_key(self.key, version),
                name=own.name,
                is_companion=True,
                is_member=not own.folder_versions,
                draining_for_eviction=own.draining_for_eviction,
            )
            records.append(record)
        return records

    def holds(self, resource: Resource, gpus: Sequence[int]) -> int:
        """How much its end could free. Only memory on these `gpus` counts as GPU memory."""
        pools = [each.pool for each in (*self.family, *self.dependencies) if each.pool]
        return sum(each.process.holds(resource, gpus) for pool in pools for each in pool.with_parent())

    def record(self) -> ModelRecord:
        plan, wanted = self.plan, self.registration
        on_trial = {str(self.version): "it is being tried on recent requests"} if self.is_on_trial else {}
        return ModelRecord(
            key=wanted.key,
            name=self.name,
            version=self.version,
            url=wanted.url,
            status=self.status.value,
            settings=plan.settings if plan else self._early_settings(),
            while_pending=self.policy.while_pending.value,
            error=self.error.message if self.error else None,
            last_error=self._last_error,
            reload_error=self.reload_error,
            draining_for_eviction=self.eviction_waiters > 0,
            folder_versions=list(plan.folder_versions) if plan else [],
            stopped=wanted.stopped | on_trial,
            replay_result=self.replay_result,
            is_workflow=Trait.MEMBERS in plan.traits if plan else wanted.is_workflow,
            servables={name: sorted(versions) for name, versions in plan.servables.items()} if plan else {},
            runtime=(plan.runtime if plan else NO_RUNTIME).name,
            convention=(plan.convention if plan else NO_CODE).name,
            descriptors=plan.descriptors if plan else b"",
            is_refused_on_v2=bool(plan and "refusal" in plan.tensor_config),
            notes=self.notes,
            slots=plan.slots if plan else 0,
            created=self._created,
            fingerprints=self._fingerprints(),
            restarts=self.pool.restarts if self.pool else 0,
            instances=[instance.record() for instance in self.instances],
        )

    def _fingerprints(self) -> dict[str, str]:
        """They tell whether a later load has the same files. "" stands for all its versions."""
        owner = self.owner or self
        if owner.registration.fingerprints or not (owner.plan and self.files.fingerprint):
            return owner.registration.fingerprints
        if owner.plan.fingerprint:
            return {"": owner.plan.fingerprint}
        return {self.version or "": self.files.fingerprint}

    def _early_settings(self) -> ModelSettings:
        """A pin must hold from the first moment, before any file is read."""
        given = {key: value for key, value in self.registration.settings.items() if key in RULE_SETTINGS}
        try:
            return dataclasses.replace(self._host.settings.model, **read_overrides(given))
        except Error:  # The load will fail with it.
            return self._host.settings.model

    def changed(self) -> None:
        for watcher in self.watchers:
            watcher(self)

    async def start(self) -> None:
        """Make one attempt to start its instances. If that raises, none is left and it is still pending."""
        assert self.plan
        self._attempted.clear()
        self._failure = None
        self.pool = InstancePool(self._host, self.plan, self.files, self._on_change, self._on_failure)
        self.pool.reconcile()
        await self._attempted.wait()
        if self._failure and self.status is ModelStatus.PENDING:
            await self.pool.close(restart.STOP_TIMEOUT_S)
            raise self._failure

    async def loaded(self) -> None:
        """Wait until every instance can serve. Raises the cause if the load fails or is cancelled."""
        await self._settled.wait()
        if self.error:
            raise self.error

    def fail(self, error: Error) -> None:
        logs.for_model(self.name).error("failed: %s", error)
        # Nobody can load a single model again, so once it has served it is retried for ever.
        keep_trying = self._settled.is_set() and not self._host.settings.multi_model
        self.status, self.error = ModelStatus.FAILED, error
        self._settled.set()
        if self.pool and any(each.status is ModelStatus.READY for each in self.companions.values()):
            background(self.pool.close(restart.STOP_TIMEOUT_S))  # Its files stay, for the other versions.
        elif not keep_trying:
            self.stop()
        self.changed()

    def changed_by(self, changes: dict[str, Any]) -> tuple[Registration, Plan]:
        """The arguments for `update`. Raises Error if it cannot take these settings."""
        if not self.plan or not self.serves:
            raise Unavailable(
                f"Model {self.name} is {self.status}, and can be changed only once it is READY."
            )
        settings = _with_changes(self.plan.settings, changes)
        registration = dataclasses.replace(self.registration, settings=self.registration.settings | changes)
        return registration, dataclasses.replace(self.plan, settings=settings)

    def keep_for_later(self, changes: dict[str, Any]) -> None:
        """As `update`, for a rule and a model that is not ready."""
        settings = self.registration.settings | changes
        self.registration = dataclasses.replace(self.registration, settings=settings)
        if self.plan:
            self.plan = dataclasses.replace(self.plan, settings=_with_changes(self.plan.settings, changes))
        self.changed()

    def update(self, registration: Registration, plan: Plan, resize: bool) -> None:
        assert self.pool
        self.registration, self.plan, self._failure = registration, plan, None
        self.pool.update(plan, resize)

    async def scaled(self) -> None:
        """Wait until it has the instances that it should, and no others. Raises why one cannot start."""
        pool = self.pool
        assert pool

        def done() -> bool:
            draining = any(each.state is InstanceState.DRAINING for each in pool.instances)
            return bool(self.is_stopping or self._failure or (pool.is_complete and not draining))

        await until(done, time.monotonic() + pool.plan.settings.load_timeout + pool.plan.settings.timeout)
        if self._failure:
            raise self._failure

    def stop(self, timeout_s: float = restart.STOP_TIMEOUT_S) -> asyncio.Task[None]:
        """The task ends once every process is reaped and every file is gone. A later call may hurry it."""
        self.is_stopping = True
        if not self._settled.is_set():
            self.error = Conflict(f"The load of model {self.name} was cancelled.")
            self._settled.set()
        if self.loading:
            self.loading.cancel()
        if self.pool:
            self.pool.is_closed = True
        return background(self._stop(timeout_s))

    async def _stop(self, timeout_s: float) -> None:
        if self.loading:
            await asyncio.wait([self.loading])
        if self.pool:
            await self.pool.close(timeout_s)
        async with self._cleaning:
            while self.cleanups:
                await self.cleanups.pop()(timeout_s)
            self.cache.release()
            await asyncio.to_thread(shutil.rmtree, self.work_dir, ignore_errors=True)
        self.is_gone = True
        self.changed()

    def _on_change(self) -> None:
        assert self.pool
        reports = (each.process.report for each in reversed(self.instances))
        self.signatures = next((each["signatures"] for each in reports if each), self.signatures)
        if self.status is not ModelStatus.READY and self.pool.is_complete and not self.pool.is_closed:
            self.status, self.error, self.ready_at = ModelStatus.READY, None, time.monotonic()
            self._attempted.set()
            self._settled.set()
        self.changed()

    def _on_failure(self, failure: Error) -> None:
        assert self.pool
        self._failure = failure = failure.reworded(self.files.with_original_paths(failure.message))
        if self.status is ModelStatus.PENDING:
            self.pool.is_closed = True
            self._attempted.set()
            return
        self._last_error = failure.message
        is_broken = restart.consecutive_failures(self.pool.exits) >= restart.MAX_FAILURES
        if is_broken and not self.pool.has_working_instance:
            self.fail(failure)
        else:
            logs.for_model(self.name).warning(failure.message.partition(". Its last output")[0])


def _with_changes(settings: ModelSettings, changes: dict[str, Any]) -> ModelSettings:
    unset = {key: getattr(ModelSettings, key) for key, value in changes.items() if value is None}
    return dataclasses.replace(settings, **unset, **read_overrides(changes))
