"""One load, from its registration until it is unloaded."""

import asyncio
import dataclasses
import shutil
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mms.catalog import NO_CODE, NO_RUNTIME, Trait
from mms.core import logs
from mms.core.errors import Conflict, Error, Unavailable
from mms.core.names import UNKNOWN
from mms.core.registration import Registration
from mms.ipc.plan import Plan
from mms.ipc.state import InstanceState, ModelRecord, ModelStatus, WhilePending
from mms.settings.model import ModelSettings, read_overrides
from mms.supervisor.host import Host
from mms.supervisor.models.instance import Instance
from mms.supervisor.models.pool import InstancePool
from mms.supervisor.policy import restart
from mms.supervisor.resources.shortages import as_load_error
from mms.supervisor.tasks import background, until

if TYPE_CHECKING:
    from mms.supervisor.workflows import Members


class Model:
    """Starts loading at once, and calls `changed` whenever its record does."""

    def __init__(
        self,
        host: Host,
        registration: Registration,
        while_pending: WhilePending,
        changed: Callable[["Model"], None],
        members: "Members",
        failure: Error | None = None,
    ) -> None:
        """With `failure` it loads nothing, and only stands for a load that has failed."""
        self.registration = registration
        self.while_pending = while_pending
        self.status = ModelStatus.PENDING
        self.error: Error | None = None
        self.pool: InstancePool | None = None
        self.ready_at = 0.0
        self.is_gone = False
        self._annotations: dict[str, Any] = {}
        self._host, self._changed, self._members = host, changed, members
        self._work_dir = host.paths.work / str(next(host.ids))
        self._last_failure: Error | None = None
        self._stopping = False
        self._settled = asyncio.Event()
        self._began = time.monotonic()
        self._preparing = background(asyncio.sleep(0) if failure else self._prepare())
        if failure:
            self.status, self.error = ModelStatus.FAILED, failure
            self._settled.set()

    @property
    def plan(self) -> Plan | None:
        return self.pool.plan if self.pool else None

    @property
    def instances(self) -> list[Instance]:
        return self.pool.instances if self.pool else []

    @property
    def name(self) -> str:
        return self.plan.name if self.plan else self.registration.name

    @property
    def version(self) -> str | None:
        return self.registration.version or (self.plan.version if self.plan else None)

    @property
    def signatures(self) -> dict[str, Any]:
        """The signatures of each servable, as `signature.to_builtins` writes them."""
        reports = (each.process.report for each in self.instances)
        return next((each["signatures"] for each in reports if each), {})

    def record(self) -> ModelRecord:
        plan, wanted = self.plan, self.registration
        return ModelRecord(
            key=wanted.key,
            name=self.name,
            version=self.version,
            url=wanted.url,
            status=self.status.value,
            settings=plan.settings if plan else self._host.settings.model,
            while_pending=self.while_pending.value,
            error=self.error.message if self.error else None,
            servables={name: sorted(versions) for name, versions in plan.servables.items()} if plan else {},
            runtime=(plan.runtime if plan else NO_RUNTIME).name,
            convention=(plan.convention if plan else NO_CODE).name,
            descriptors=plan.descriptors if plan else b"",
            slots=plan.slots if plan else 0,
            instances=[instance.record() for instance in self.instances],
            **self._annotations,
        )

    def annotate(self, **fields: Any) -> None:
        """Set fields of its record that the model itself does not know."""
        self._annotations |= fields
        self._changed(self)

    async def loaded(self) -> None:
        """Wait until every instance can serve. Raises the cause if the load fails or is cancelled."""
        await self._settled.wait()
        if self.error:
            raise self.error

    def changed_by(self, changes: dict[str, Any]) -> tuple[Registration, Plan]:
        """What `update` would make of it. Raises Error if it cannot take these settings."""
        if not self.plan or self.status is not ModelStatus.READY:
            raise Unavailable(
                f"Model {self.name} is {self.status}, and can be changed only once it is READY."
            )
        unset = {key: getattr(ModelSettings, key) for key, value in changes.items() if value is None}
        settings = dataclasses.replace(self.plan.settings, **unset, **read_overrides(changes))
        registration = dataclasses.replace(self.registration, settings=self.registration.settings | changes)
        return registration, dataclasses.replace(self.plan, settings=settings)

    def update(self, registration: Registration, plan: Plan, resize: bool) -> None:
        assert self.pool
        self.registration, self._last_failure = registration, None
        self.pool.update(plan, resize)

    async def scaled(self) -> None:
        """Wait until it has the instances that it should, and no others. Raises why one cannot start."""
        pool = self.pool
        assert pool

        def done() -> bool:
            draining = any(each.state is InstanceState.DRAINING for each in pool.instances)
            return bool(self._stopping or self._last_failure or (pool.is_complete and not draining))

        await until(done, time.monotonic() + pool.plan.settings.load_timeout + pool.plan.settings.timeout)
        if self._last_failure:
            raise self._last_failure

    async def stop(self, timeout_s: float = restart.STOP_TIMEOUT_S) -> None:
        """Return once every process is reaped and every file is gone."""
        self._stopping = True
        if not self._settled.is_set():
            self.error = Conflict(f"The load of model {self.name} was cancelled.")
            self._settled.set()
        self._preparing.cancel()
        await asyncio.wait([self._preparing])
        if self.pool:
            await self.pool.close(timeout_s)
        await self._members.release(self, timeout_s)
        await asyncio.to_thread(shutil.rmtree, self._work_dir, ignore_errors=True)
        self.is_gone = True

    def tick(self, now: float) -> None:
        if self.pool:
            self.pool.tick(now)

    async def _prepare(self) -> None:
        try:
            plan = await self._host.loader.prepare(self.registration, self._work_dir)
            if Trait.MEMBERS in plan.traits:
                plan = await self._members.gather(self, plan)
            for note in plan.notes:
                logs.for_model(plan.name).info(note)
            self.pool = InstancePool(self._host, plan, self._on_change, self._on_failure)
            self.pool.reconcile()
        except Error as error:
            self._fail(error)
        except OSError as error:
            self._fail(as_load_error(error))
        except Exception as error:
            self._fail(Error(f"cannot load {self.registration.url}: {error!r}"))
            raise

    def _on_change(self) -> None:
        assert self.pool
        if self.status is not ModelStatus.READY and self.pool.is_complete and not self._stopping:
            if self.status is ModelStatus.PENDING:
                logs.for_model(self.name).info("ready in %.2f s", time.monotonic() - self._began)
                self._host.totals.count("mms_loads_total", self.name, result="success")
                self._host.totals.count("mms_restarts_total", self.name, 0)
            self.status, self.error, self.ready_at = ModelStatus.READY, None, time.monotonic()
            self._settled.set()
        self._changed(self)

    def _on_failure(self, failure: Error) -> None:
        assert self.pool
        self._last_failure = failure
        self._annotations["last_error"] = failure.message
        hopeless = restart.consecutive_failures(self.pool.exits) >= restart.MAX_FAILURES
        if self.status is ModelStatus.PENDING or (hopeless and not self.pool.current(InstanceState.READY)):
            self._fail(failure)
        else:
            logs.for_model(self.name).warning(failure.message.partition(". Its last output")[0])

    def _fail(self, error: Error) -> None:
        logs.for_model(self.name).error("failed: %s", error)
        if self.status is ModelStatus.PENDING:  # a name that never led to a model must not become a label
            self._host.totals.count("mms_loads_total", self.name if self.pool else UNKNOWN, result="failure")
        # Nobody can load a single model again, so once it has served it is retried for ever.
        keep_trying = self._settled.is_set() and not self._host.settings.multi_model
        self.status, self.error = ModelStatus.FAILED, error
        self._settled.set()
        if not keep_trying:
            self._stopping = True
            if self.pool:
                self.pool.freeze()
            background(self.stop())
        self._changed(self)
