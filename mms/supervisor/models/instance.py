"""The states of one instance, from its start until it is reaped."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from mms.core import logs
from mms.core.errors import Error, Exhausted
from mms.ipc.plan import Plan
from mms.ipc.state import TRANSITIONS, InstanceRecord, InstanceState
from mms.supervisor.host import Host
from mms.supervisor.models.process import InstanceProcess
from mms.supervisor.policy import restart
from mms.supervisor.resources.shortages import as_load_error
from mms.supervisor.tasks import background, until

_EXIT_S = 2.0
_MAX_EXIT_REPORTS = 4096


class Instance:
    """It calls `changed` after each move to another state."""

    def __init__(
        self, host: Host, plan: Plan, process: InstanceProcess, changed: Callable[["Instance"], None]
    ) -> None:
        self.id, self.process = process.id, process
        self.state = InstanceState.STARTING
        self.failure: Error | None = None  # This is set if it ended without being asked to.
        self.is_outdated = False  # An outdated instance serves until its replacement is ready.
        self.stopped = asyncio.Event()
        self._host, self._plan, self._changed = host, plan, changed
        self._began = time.time()
        self._ready_at: float | None = None

    def start(
        self,
        delay_s: float,
        sibling_gpus: Callable[[], list[int | None]],
        before_load: Callable[[], Awaitable[None]] | None,
    ) -> None:
        async def load() -> None:
            await asyncio.sleep(delay_s)
            if before_load:
                await before_load()
            await self.process.load(sibling_gpus)

        self._loading = asyncio.create_task(load())
        background(self._run())

    def record(self) -> InstanceRecord:
        own = self.process
        record = InstanceRecord(
            self.id, own.row, self.state.value, self._began, own.pid, own.rest_port, own.grpc_port, own.gpu
        )
        if own.start:
            record.start_mode, record.start = own.start.mode.value, own.start.text
        return record

    @property
    def last_served(self) -> float:
        return self.process.requests.last_served if self.process.requests else 0.0

    def in_flight(self) -> int:
        """The requests whose senders wait for an answer."""
        if (row := self.process.row) < 0:
            return 0
        self._host.in_flight.forget_dead_senders(row)
        return self._host.in_flight.in_flight(row)

    def running(self) -> dict[int, float]:
        """The start time of each request that it works on, which may have been answered or abandoned."""
        return self.process.requests.running() if self.process.requests else {}

    def is_busy(self) -> bool:
        return bool(self.in_flight() or self.running())

    def exit(self) -> restart.Exit:
        """How it ended, once it has a `failure`."""
        if self._ready_at is None:
            return restart.Exit(None, was_shortage=isinstance(self.failure, Exhausted))
        uptime_s, code = time.monotonic() - self._ready_at, self.process.exit_code or 0
        return restart.Exit(uptime_s, code, bool(self.running()), bool(self.last_served))

    def drain(self, timeout_s: float) -> None:
        """Take no more requests, finish the accepted ones within `timeout_s`, and stop."""
        if self.state is InstanceState.STOPPED:
            return
        if self.state is not InstanceState.DRAINING:
            self._move(InstanceState.DRAINING)
        if self._ready_at is None:
            self._loading.cancel()
        else:
            background(self._finish(time.monotonic() + timeout_s))

    def check_for_hang(self, now: float, on_stuck: Callable[[], None]) -> None:
        if self._ready_at is None or not self.process.requests:
            return
        timeout = self._plan.settings.timeout
        overruns = [restart.has_overrun(since, timeout, now) for since in self.running().values()]
        frozen = restart.is_frozen(self.process.requests.last_beat, timeout, now)
        if not frozen and not any(overruns):
            return
        if self.state is InstanceState.READY:
            log = logs.for_model(self._plan.name)
            log.warning("instance %d is stuck past the timeout of %g s; replacing it", self.id, timeout)
            on_stuck()
            self.drain(restart.MAX_DRAIN_S)
        if frozen or all(overruns):  # Requests on its other threads get to finish first.
            background(self.process.kill_as_stuck(f"it hung past the timeout of {timeout:g} s"))

    async def _run(self) -> None:
        try:
            await self._loading
            assert self.process.launched
            if self.state is InstanceState.STARTING:
                self._ready_at = time.monotonic()
                self._move(InstanceState.READY)
                await self.process.launched.child.wait()
        except asyncio.CancelledError:
            if not self._loading.cancelled():
                raise
        except (Error, OSError) as error:
            self.failure = as_load_error(error)
        except Exception as error:  # Without a failure, it would be restarted at once and for ever.
            self.failure = Error(f"the instance could not be started: {error!r}")
            raise
        finally:
            await self.process.close()
            if self._ready_at is not None:
                self._report_exit()
            self._move(InstanceState.STOPPED)
            self.process.requests = None  # Its mapping holds a descriptor.
            self.stopped.set()

    async def _finish(self, deadline: float) -> None:
        assert self.process.launched
        child = self.process.launched.child
        await until(lambda: child.code is not None or not self.is_busy(), deadline)
        self.process.launched.writer.close()  # It then finishes the calls on its own ports, and exits.
        if not await child.wait(_EXIT_S):
            # It looks idle for a moment between a reply and the work that follows the reply.
            await until(lambda: child.code is not None or not self.running(), deadline)
        await self.process.kill_as_stuck("it was still busy when it had to stop")

    def _report_exit(self) -> None:
        cause, reports = self.process.describe_exit(), self._host.exit_reports
        reports[self.id] = {"cause": cause, "running": list(self.running())}
        if len(reports) > _MAX_EXIT_REPORTS:
            del reports[next(iter(reports))]
        if self.state is InstanceState.READY:
            self.failure = Error(f"the model's process {cause}{self.process.output_tail()}")

    def _move(self, state: InstanceState) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"an instance cannot go from {self.state} to {state}")
        self.state = state
        self._changed(self)
