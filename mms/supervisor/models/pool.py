"""Keeps as many instances of one plan alive as are wanted."""

import time
from collections.abc import Callable

from mms.catalog import Trait
from mms.core import logs
from mms.core.errors import Error, Exhausted
from mms.ipc.plan import Plan
from mms.ipc.state import InstanceState
from mms.loading.loaded_files import LoadedFiles
from mms.supervisor.host import Host
from mms.supervisor.models.instance import Instance
from mms.supervisor.models.process import InstanceProcess
from mms.supervisor.policy import restart, scaling


class InstancePool:
    """It calls `changed` after every change, and `failed` when an instance ends without being asked to."""

    def __init__(
        self,
        host: Host,
        plan: Plan,
        files: LoadedFiles,
        changed: Callable[[], None],
        failed: Callable[[Error], None],
    ) -> None:
        self.plan = plan
        self.instances: list[Instance] = []
        self.exits: list[restart.Exit] = []
        self.restarts = 0
        self._host, self._files, self._changed, self._failed = host, files, changed, failed
        self._log = logs.for_model(plan.name)
        self._bounds = self._bounds_of(plan)
        # Even a model that may idle with no instance starts one, to show that it loads.
        self._scale = scaling.Scale(max(self._bounds.minimum, 1), time.monotonic())
        self._last_served = self._next_check = 0.0
        self._complete_since: float | None = None
        self._checks_files = False  # It is off until the pool is whole, so one change replaces it once.
        self._has_old_files = False  # Instances that predate a change to the files are yet to be replaced.
        self._preloads = plan.preloads
        self._parent: Instance | None = None
        self.is_closed = False  # A closed pool starts no more instances.

    @property
    def is_complete(self) -> bool:
        serving = len(self.current(InstanceState.READY))
        return serving >= self._scale.wanted and not self.current(InstanceState.STARTING)

    @property
    def has_working_instance(self) -> bool:
        """Files that cannot be loaded must not displace the instances that run the earlier ones."""
        candidates = self.instances if self._has_old_files else self.current(InstanceState.READY)
        return any(each.state is InstanceState.READY for each in candidates)

    def current(self, *states: InstanceState) -> list[Instance]:
        return [each for each in self.instances if each.state in states and not each.is_outdated]

    def last_served(self) -> float:
        self._last_served = max([self._last_served, *(each.last_served for each in self.instances)])
        return self._last_served

    def in_flight(self) -> int:
        return sum(each.in_flight() for each in self.instances)

    def update(self, plan: Plan, resize: bool) -> None:
        """Take settings that running instances need not know about."""
        self.plan, self._bounds = plan, self._bounds_of(plan)
        if resize:
            self._scale = scaling.Scale(self._bounds.minimum, time.monotonic())
        self.reconcile()

    def wake(self) -> None:
        if not self._scale.wanted:
            self._scale = scaling.Scale(1, time.monotonic())
            self.reconcile()

    def tick(self, now: float) -> None:
        settings = self.plan.settings
        if self._bounds.minimum == self._bounds.maximum and not settings.memory_limit_mb:
            if now < self._next_check:  # Only a hang can happen, and the timeout sets its pace.
                return
            self._next_check = now + min(settings.timeout / 20, 3.0)
        for instance in list(self.instances):
            instance.check_for_hang(now, self._count_restart)
        for instance in self.current(InstanceState.READY):
            if excess := instance.process.over_memory_limit():
                self._log.warning("instance %d %s so it is replaced", instance.id, excess)
                instance.is_outdated = True
                self._count_restart()
                self.reconcile()
        if self._bounds.minimum < self._bounds.maximum:
            demand = scaling.Demand(
                len(self.current(InstanceState.READY)), self.in_flight(), self.last_served()
            )
            before, self._scale = self._scale.wanted, scaling.rescale(self._scale, self._bounds, demand, now)
            if self._scale.wanted != before:
                self._log.info("scaling from %d to %d instances", before, self._scale.wanted)
                self.reconcile()

    def reconcile(self) -> None:
        """Move the actual state toward the wanted one. A drain calls back here, so each step looks again."""
        if not self.is_closed:
            self._forget_old_exits()
            self._grow()
            while surplus := self._surplus():
                surplus.drain(restart.MAX_DRAIN_S)
            if self.is_complete:
                self._checks_files, self._has_old_files = True, False
                self._retire_outdated()
            self._complete_since = (self._complete_since or time.monotonic()) if self.is_complete else None
        self._changed()

    async def close(self, timeout_s: float) -> None:
        self.is_closed = True
        for instance in (instances := self.with_parent()):
            instance.drain(timeout_s)
        for instance in instances:
            await instance.stopped.wait()

    def with_parent(self) -> list[Instance]:
        return [*self.instances, self._parent] if self._parent else list(self.instances)

    def _bounds_of(self, plan: Plan) -> scaling.Bounds:
        settings = plan.settings
        minimum = settings.min_worker and max(settings.min_worker, self._host.gpus.count_for(settings.device))
        # A graph keeps the CPU busy by itself, however many threads wait on it.
        capacity = plan.slots if Trait.USER_CODE in plan.traits else 2 * settings.batch_size
        return scaling.Bounds(
            minimum, max(settings.max_worker or 1, minimum), capacity, settings.max_idle_time
        )

    def _forget_old_exits(self) -> None:
        """Old failures say nothing about the next start, once the pool has been whole for a while."""
        if self._complete_since and time.monotonic() - self._complete_since >= restart.STABLE_AFTER_S:
            self.exits = []

    def _grow(self) -> None:
        missing = self._scale.wanted - len(self.current(InstanceState.STARTING, InstanceState.READY))
        if missing > 0 and self._preloads:
            self._parent = self._parent or self._start_instance(None, is_parent=True)
            if self._parent.state is not InstanceState.READY:
                return
        parent = self._parent.process if self._parent and self._preloads else None
        self.instances += [self._start_instance(parent) for _ in range(missing)]

    def _start_instance(self, parent: InstanceProcess | None, is_parent: bool = False) -> Instance:
        process = InstanceProcess(self._host, self.plan, parent, is_parent)
        instance = Instance(self._host, self.plan, process, self._on_change)
        check = self._check_files if self._checks_files else None
        if self._has_old_files and self.exits and not self.current(InstanceState.READY):
            check = self._files.copy_sources_anew  # The new code has failed, and may have been mended since.
        instance.start(restart.restart_delay_s(self.exits), self._gpus_in_use, None if parent else check)
        return instance

    async def _check_files(self) -> None:
        """A new instance would read files that have changed, and two versions must not serve side by side."""
        if changed := await self._files.find_change():
            self._log.warning(
                "%s has changed since the load, so all instances now start from the new files", changed
            )
            self._checks_files, self._has_old_files = False, True
            for instance in self.current(InstanceState.READY):
                instance.is_outdated = True
            self.reconcile()

    def _gpus_in_use(self) -> list[int | None]:
        return [each.process.gpu for each in self.instances if each.state is not InstanceState.DRAINING]

    def _surplus(self) -> Instance | None:
        """The newest instance if there are too many, so that one that is still starting goes first."""
        alive = self.current(InstanceState.READY) + self.current(InstanceState.STARTING)
        return alive[-1] if len(alive) > self._scale.wanted else None

    def _retire_outdated(self) -> None:
        for instance in list(self.instances):
            if instance.is_outdated and instance.state is InstanceState.READY:
                instance.drain(restart.MAX_DRAIN_S)

    def _on_change(self, instance: Instance) -> None:
        is_parent = instance is self._parent
        if instance.state is InstanceState.STOPPED:
            self.last_served()
            if is_parent:
                self._parent = None
            else:
                self.instances.remove(instance)
            if instance.failure and not self.is_closed:
                self._on_failure(instance.failure, instance.exit())
        elif is_parent and instance.state is InstanceState.READY and not instance.process.report["can_fork"]:
            self._log.warning("preload_model is off: loading started threads, which a fork would lose")
            self._preloads = False
            instance.drain(0)
        self.reconcile()

    def _count_restart(self) -> None:
        self.restarts += 1
        self._host.totals.count("mms_restarts_total", self.plan.name)

    def _on_failure(self, failure: Error, ending: restart.Exit) -> None:
        self.exits = restart.remember(self.exits, ending)
        if ending.uptime_s is not None:
            self._count_restart()
        self._failed(failure)
        if isinstance(failure, Exhausted):  # It has no room beside the outdated ones, so those go first.
            self._retire_outdated()
        if ending.uptime_s is None and (serving := len(self.current(InstanceState.READY))):
            # An extra instance that cannot start is given up until the queue asks again.
            self._scale = scaling.Scale(max(serving, self._bounds.minimum), time.monotonic())
