"""The supervisor's handle on one instance, from its launch until it is reaped."""

import asyncio
import functools
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from mms.catalog import Trait
from mms.core import logs
from mms.core.errors import Error, Exhausted, PortTaken, Resource, from_wire
from mms.core.units import MIB
from mms.ipc.counters import RunningRequests
from mms.ipc.frames import Header
from mms.ipc.plan import Device, InstanceSpec, Plan
from mms.ipc.state import TRANSITIONS, InstanceRecord, InstanceState
from mms.supervisor.host import Host
from mms.supervisor.policy import restart
from mms.supervisor.processes.launcher import Process
from mms.supervisor.processes.output import Output
from mms.supervisor.resources.memory import Admission, first_to_be_killed
from mms.supervisor.resources.shortages import as_load_error
from mms.supervisor.tasks import background, until
from mms.system import processes, usage

_EXIT_S = 2.0
_BASE_BYTES = 16 * MIB


class Instance:
    """Starts by itself after `delay_s`, and calls `changed` after each move to another state."""

    def __init__(
        self,
        host: Host,
        plan: Plan,
        changed: Callable[["Instance"], None],
        delay_s: float,
        siblings: Sequence["Instance"] = (),
        parent: "Instance | None" = None,
        is_parent: bool = False,
    ) -> None:
        """With `preload_model`, one instance `is_parent`, and the others are forked from that `parent`."""
        self.id = next(host.ids)
        self.state = InstanceState.STARTING
        self.failure: Error | None = None  # set when it ended without being asked to
        self.death: restart.Death | None = None
        self.is_outdated = False  # it serves on until its replacement is ready
        self.stopped = asyncio.Event()
        self.grpc_port: int | None = None
        self.rest_port: int | None = None
        self._host, self._plan, self._changed = host, plan, changed
        self.gpu: int | None = None
        self.can_fork = False
        self.signatures: Header = {}  # These are by model name, as `signature.to_builtins` writes them.
        self._siblings, self._parent, self._is_parent = siblings, parent, is_parent
        self._began = time.time()
        self._log = logs.for_model(plan.name)
        self._row = -1
        self._process: Process | None = None
        self._output: Output | None = None
        self._activity: RunningRequests | None = None
        self._ready_at: float | None = None
        self._killed_for: str | None = None
        self._starting = asyncio.create_task(self._start(delay_s))
        background(self._live())

    @property
    def pid(self) -> int | None:
        return self._process.child.pid if self._process else None

    @property
    def last_served(self) -> float:
        return self._activity.last_served if self._activity else 0.0

    def record(self) -> InstanceRecord:
        return InstanceRecord(
            self.id,
            self._row,
            self.state.value,
            self._began,
            self.pid,
            self.rest_port,
            self.grpc_port,
            self.gpu,
        )

    def in_flight(self) -> int:
        if self._row < 0:
            return 0
        self._host.traffic.forget_dead_senders(self._row)
        return self._host.traffic.in_flight(self._row)

    def running(self) -> int:
        return len(self._activity.running()) if self._activity else 0

    def drain(self, timeout_s: float) -> None:
        """Take no more requests, finish the accepted ones within `timeout_s`, and stop."""
        if self.state is InstanceState.STOPPED:
            return
        if self.state is not InstanceState.DRAINING:
            self._move(InstanceState.DRAINING)
        if self._ready_at is None:
            self._starting.cancel()
        else:
            background(self._finish(time.monotonic() + timeout_s))

    def check_for_hang(self, now: float) -> None:
        if self._ready_at is None or not self._activity or self.state is InstanceState.STOPPED:
            return
        timeout = self._plan.settings.timeout
        overruns = [restart.has_overrun(since, timeout, now) for since in self._activity.running().values()]
        frozen = restart.is_frozen(self._activity.last_beat, timeout, now)
        if not frozen and not any(overruns):
            return
        if self.state is InstanceState.READY:
            self._log.warning("instance %d is stuck past the timeout of %g s; replacing it", self.id, timeout)
            self._host.totals.count("mms_restarts_total", self._plan.name)
            self.drain(restart.MAX_DRAIN_S)
        if frozen or all(overruns):  # requests on its other threads get to finish
            self.kill(f"it hung past the timeout of {timeout:g} s")

    def over_memory_limit(self) -> str | None:
        limit = self._plan.settings.memory_limit_mb
        if limit and self.pid and (used := usage.memory_bytes(self.pid, "uss") / MIB) > limit:
            return f"uses {used:.0f} MiB, above its memory_limit_mb of {limit:g},"
        return None

    def kill(self, reason: str | None = None) -> None:
        if self._process and self._process.child.code is None:
            self._killed_for = reason
            self._process.child.signal(signal.SIGKILL)

    async def _live(self) -> None:
        try:
            await self._starting
            assert self._process
            if self.state is InstanceState.STARTING:
                self._ready_at = time.monotonic()
                self._move(InstanceState.READY)
                await self._process.child.wait()
        except asyncio.CancelledError:
            if not self._starting.cancelled():
                raise
        except Error as error:
            self.failure = error
        except OSError as error:
            self.failure = as_load_error(error)
        except Exception as error:  # without a failure it would be started again at once, for ever
            self.failure = Error(f"the instance could not be started: {error!r}")
            raise
        finally:
            await self._release_process()
            self._conclude()

    async def _start(self, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        host, limit = self._host, self._plan.settings.load_timeout
        if not host.free_rows:
            raise Exhausted(
                f"the server runs {host.traffic.ROWS} instances, which is its limit", Resource.PROCESSES
            )
        self._row = host.free_rows.pop()
        self._output = Output(functools.partial(logs.log_output, self._plan.name))
        try:
            async with asyncio.timeout(limit):
                for attempts_left in reversed(range(5)):
                    try:
                        with self._admit() as admission, self._place() as device:
                            return await self._load(self._output, admission, device)
                    except PortTaken:
                        if not attempts_left:
                            raise
                        await self._release_process()
        except TimeoutError:
            raise Error(f"Timed out after {limit:g} seconds{self._last_words()}", 408) from None
        finally:
            self._output.release()

    def _admit(self) -> AbstractContextManager[Admission]:
        weights = 0 if self._parent else self._plan.weight_bytes
        return self._host.memory.admit(weights + _BASE_BYTES, self.kill)

    def _place(self) -> AbstractContextManager[Device]:
        device = "cpu" if self._parent or self._is_parent else self._plan.settings.device
        others = [
            each.gpu
            for each in self._siblings
            if each is not self and each.state is not InstanceState.DRAINING
        ]
        return self._host.gpus.place(device, others, self._plan.weight_bytes)

    async def _load(self, output: Output, admission: Admission, device: Device) -> None:
        host, plan, self.gpu = self._host, self._plan, device.gpu
        self._activity = host.ballast.spend_on(self._make_files)
        if Trait.PORTS in plan.traits:
            self.grpc_port, self.rest_port = host.ports.take_pair()
        source = self._parent._process if self._parent else plan.template
        self._process = process = await host.launcher.launch(source, plan.environment, output)
        admission.pid, oom_kills = process.child.pid, host.memory.oom_kills()
        if admission.shortage:
            raise admission.shortage
        with first_to_be_killed(process.child.pid):
            report = await process.assign(
                InstanceSpec(
                    plan, host.paths, self.id, self.rest_port, self.grpc_port, device, self._is_parent
                )
            )
        if admission.shortage:
            raise admission.shortage
        if report is None:
            await host.children.kill(process.child)
            output.close()
            if process.child.code == -signal.SIGKILL and host.memory.oom_kills() > oom_kills:
                raise Exhausted(
                    "the kernel killed the model's process for lack of memory while it was loading",
                    Resource.MEMORY,
                )
            raise Error(f"the model's process {self._ending()} while loading{self._last_words()}")
        if "error" in report:
            raise from_wire(report)
        self.signatures = report.get("signatures", {})
        self.can_fork = report.get("can_fork", False)
        self.gpu = self.gpu if report.get("uses_gpu", True) else None
        if excess := self.over_memory_limit():
            raise Error(f"the model {excess} as soon as it is loaded")

    def _make_files(self) -> RunningRequests:
        self._host.paths.instance(self.id).mkdir(exist_ok=True)
        return RunningRequests(self._host.paths.activity(self.id), self._plan.slots)

    async def _finish(self, deadline: float) -> None:
        assert self._process
        child = self._process.child
        await until(lambda: child.code is not None or not self.in_flight(), deadline)
        self._process.writer.close()  # it finishes calls on its own ports, and exits
        await child.wait(_EXIT_S)
        self.kill("it was still busy when it had to stop")

    async def _release_process(self) -> None:
        if self._process:
            await self._host.children.kill(self._process.child)
            self._process.writer.close()
        self._host.ports.release(self.grpc_port, self.rest_port)
        self.grpc_port = self.rest_port = None
        self._host.totals.keep(self._host.paths.instance(self.id), self._plan.name, self.id)
        shutil.rmtree(self._host.paths.instance(self.id), ignore_errors=True)

    def _conclude(self) -> None:
        if self._output:
            self._output.close()
        if self._row >= 0:
            self._host.free_rows.append(self._row)
        if self._ready_at is None:
            if self.failure:
                self.death = restart.Death(None, lacked_room=isinstance(self.failure, Exhausted))
        else:
            assert self._activity and self._process
            running = list(self._activity.running())
            obituaries = self._host.obituaries
            obituaries[self.id] = {"cause": self._ending(), "running": running}
            if len(obituaries) > 4096:
                obituaries.popitem(last=False)
            if self.state is InstanceState.READY:
                self.failure = Error(f"the model's process {self._ending()}{self._last_words()}")
                uptime, code = time.monotonic() - self._ready_at, self._process.child.code or 0
                self.death = restart.Death(uptime, code, bool(running), bool(self._activity.last_served))
        self._move(InstanceState.STOPPED)
        self._activity = None
        self.stopped.set()

    def _ending(self) -> str:
        assert self._process
        if self._killed_for:
            return f"was stopped because {self._killed_for}"
        return processes.describe_exit(self._process.child.code or 0)

    def _last_words(self) -> str:
        tail = self._output.tail() if self._output else ""
        return f". Its last output:\n{tail}" if tail else ""

    def _move(self, state: InstanceState) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"an instance cannot go from {self.state} to {state}")
        self.state = state
        self._changed(self)
