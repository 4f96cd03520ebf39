"""Joins the parts of the supervisor, for `mms serve`, `mms worker` and `mms check`."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from mms.core.errors import Exhausted
from mms.core.registration import Registration
from mms.ipc.paths import Paths
from mms.ipc.state import ModelStatus
from mms.settings.server import Settings
from mms.supervisor.control import Control
from mms.supervisor.host import Host
from mms.supervisor.jobs import Jobs
from mms.supervisor.models.admission import Admission
from mms.supervisor.models.evictor import Evictor
from mms.supervisor.models.model import Model
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy.loading import RESTORED, SINGLE_MODEL, SYNCHRONOUS
from mms.supervisor.releases.arrival import Arrival
from mms.supervisor.releases.changes import Changes
from mms.supervisor.releases.companions import Companions
from mms.supervisor.releases.replay import ReplayGate
from mms.supervisor.repository import Repository
from mms.supervisor.store.store import Store
from mms.supervisor.tasks import background
from mms.supervisor.telemetry import templates
from mms.supervisor.telemetry.metrics import Metrics
from mms.supervisor.telemetry.recent_log import RecentLog
from mms.supervisor.workflows import WorkflowModels

log = logging.getLogger(__name__)

_TICK_S = 0.25
_PAUSE_S = 2.0


@dataclass(frozen=True)
class Supervisor:
    host: Host
    registry: Registry
    admission: Admission

    async def load(self, wanted: Registration) -> Model:
        """Load one of the operator's own models, and wait until it serves."""
        return await self.admission.load(
            wanted, SYNCHRONOUS if self.host.settings.multi_model else SINGLE_MODEL
        )

    async def restore(self) -> list[Model]:
        """Start to load the stored models. One that is refused or fails stays listed and stored."""
        loading = []
        for wanted in self.registry.stored.read():
            try:
                loading.append(await self.admission.load(wanted, RESTORED))
            except Exhausted as error:
                self.admission.refuse(wanted, RESTORED, error)
        return loading

    async def refuse_loads(self) -> None:
        self.registry.is_closed = True
        loading = [each for each in self.registry.models.values() if each.status is ModelStatus.PENDING]
        await asyncio.gather(*(self.registry.remove(each, 0) for each in loading))


@contextlib.asynccontextmanager
async def supervising(settings: Settings, paths: Paths) -> AsyncIterator[Supervisor]:
    """Run everything but the front end. On leaving, every process is stopped."""
    host = Host(settings, paths)
    registry = Registry(host)
    evictor = Evictor(host, registry)
    admission = Admission(host, registry, evictor)
    workflows = WorkflowModels(settings.store, registry, admission)
    admission.before_start.append(workflows.load_members)
    jobs = Jobs(host, registry, admission)
    logging.getLogger().addHandler(recent_log := RecentLog(settings.token))
    store = Store(host, registry, admission, evictor) if settings.store else None
    control = Control(host, registry, admission, workflows, store)
    companions, gate = Companions(registry, admission), ReplayGate(paths)
    arrival, changes = (
        Arrival(registry, companions, gate),
        Changes(registry, admission, companions, gate, store),
    )
    admission.before_start.append(arrival.before_start)
    admission.after_start.append(arrival.after_start)
    metrics, repository = Metrics(host, registry), Repository(host, registry, admission, store)
    control.commands |= {
        "update": changes.update,
        "rollback": changes.rollback,
        "load_version": changes.load_version,
        "metrics": metrics.report,
        "traffic": metrics.traffic,
        "templates": functools.partial(templates.report, host.launcher),
        "list_repository": repository.names,
        "load_from_repository": repository.load,
        "unload_from_repository": repository.unload,
        "logs": recent_log.read,
        "has_jobs": jobs.has_jobs,
        "start_runner": jobs.start_runner,
        "load_for_job": jobs.load,
        "unload_for_job": jobs.unload,
    }
    host.children.start()
    host.disk_reserve.fill()
    ticking = background(_tick(host, registry, changes))
    guarding = background(host.memory.protect_group())
    following = background(store.follow()) if store else None
    listener = await asyncio.start_unix_server(control.serve, paths.control, backlog=4096)
    try:
        if paths.unfinished_jobs.exists():
            await jobs.start_runner()
        yield Supervisor(host, registry, admission)
    finally:
        await jobs.close()
        if following:
            following.cancel()
        registry.is_closed = True
        timeout_s = host.stop_by - time.monotonic() if host.stop_by else 0
        await asyncio.gather(host.launcher.close(), *(each.stop(timeout_s) for each in registry.all_models()))
        ticking.cancel()  # Until now, it kept a hung instance from holding up the stop.
        guarding.cancel()
        listener.close()
        host.children.close()


async def _tick(host: Host, registry: Registry, changes: Changes) -> None:
    while True:
        before = time.monotonic()
        await asyncio.sleep(_TICK_S)
        now = time.monotonic()
        if now - before > _PAUSE_S:  # The whole container was paused, so instances get time to catch up.
            await asyncio.sleep(_PAUSE_S)
            continue
        try:
            host.disk_reserve.fill()
            registry.publisher.retry_if_stale()
            host.launcher.stop_idle(host.settings.template_idle_time, now)
            changes.drop_idle(now)
            for model in registry.all_models():
                if model.pool:
                    model.pool.tick(now)
        except Exception:  # Hangs must still be noticed next time.
            log.exception("a supervisor task failed")
