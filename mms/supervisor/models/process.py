"""An instance's process, with the memory, GPU, ports and files that it is given."""

import asyncio
import contextlib
import functools
import shutil
import signal
from collections.abc import Callable, Sequence

from mms.catalog import Trait
from mms.core import logs
from mms.core.errors import Error, Exhausted, PortTaken, Resource, from_wire
from mms.core.units import MIB
from mms.ipc.counters import RunningRequests
from mms.ipc.frames import Header
from mms.ipc.plan import Device, InstanceSpec, Plan
from mms.supervisor.host import Host
from mms.supervisor.processes.forks import Launched
from mms.supervisor.processes.launcher import Start
from mms.supervisor.processes.output import Output
from mms.supervisor.resources.memory import MemoryReservation, first_to_be_killed
from mms.system import nvml, processes, usage

_BASE_BYTES = 16 * MIB
_STACKS_S = 0.5
_MAX_STACK_LINES = 2000
_ATTEMPTS = 5


class _WrongTemplate(Error):
    """The template's libraries would have won over something of the model's own."""


class InstanceProcess:
    """The owner calls `load` once, and then `close` whatever the outcome."""

    def __init__(self, host: Host, plan: Plan, parent: "InstanceProcess | None", is_parent: bool) -> None:
        """With `preload_model`, one process `is_parent`, and the others are forked from that `parent`."""
        self.id = next(host.ids)
        self.row = -1
        self.gpu: int | None = None
        self.grpc_port: int | None = None
        self.rest_port: int | None = None
        self.launched: Launched | None = None
        self.start: Start | None = None
        self.requests: RunningRequests | None = None
        self.report: Header = {}  # The process sends this once it has loaded the model.
        self._min_bytes = _BASE_BYTES + (0 if parent else plan.weight_bytes)
        self._host, self._plan, self._parent, self._is_parent = host, plan, parent, is_parent
        self._output: Output | None = None
        self._killed_for: str | None = None

    @property
    def pid(self) -> int | None:
        return self.launched.child.pid if self.launched else None

    @property
    def exit_code(self) -> int | None:
        return self.launched.child.code if self.launched else None

    async def load(self, sibling_gpus: Callable[[], list[int | None]]) -> None:
        """Return once it can serve. Raises Error or OSError."""
        host, plan = self._host, self._plan
        if not host.free_rows:
            cause = f"the server runs {host.in_flight.ROWS} instances, which is its limit"
            raise Exhausted(cause, Resource.PROCESSES)
        self.row = host.free_rows.pop()
        self._output = Output(functools.partial(logs.log_output, plan.name))
        wanted = "cpu" if self._parent or self._is_parent else plan.settings.device
        try:
            async with asyncio.timeout(timeout := plan.settings.load_timeout):
                for attempts_left in reversed(range(_ATTEMPTS)):
                    try:
                        with (
                            host.memory.reserve(self._min_bytes, self.kill) as memory,
                            host.gpus.place(wanted, sibling_gpus(), plan.weight_bytes) as device,
                        ):
                            return await self._launch(self._output, memory, device)
                    except (PortTaken, _WrongTemplate):
                        if not attempts_left:
                            raise
                        await self._release()
        except TimeoutError:
            error = Error(f"Timed out after {timeout:g} seconds{self.output_tail()}", 408)
            await self.kill_as_stuck("its load timed out")
            raise error from None
        finally:
            self._output.release()

    async def close(self) -> None:
        """Kill it if it still runs, and give back all that it holds."""
        await self._release()
        if self._output:
            self._output.close()
        if self.row >= 0:
            self._host.free_rows.append(self.row)

    def kill(self, reason: str | None = None) -> None:
        if self.launched and self.exit_code is None:
            self._killed_for = reason
            self.launched.child.signal(signal.SIGKILL)

    async def kill_as_stuck(self, reason: str) -> None:
        """It first writes the stack of each of its threads, which `close` logs."""
        if self.launched and self.exit_code is None and not self._killed_for:
            self._killed_for = reason
            self.launched.child.signal(processes.STACKS_SIGNAL)
            self.launched.child.signal(signal.SIGCONT)
            await self.launched.child.wait(_STACKS_S)
            self.kill(reason)

    def holds(self, resource: Resource, gpus: Sequence[int]) -> int:
        """A process that is still loading holds at least the memory that is reserved for it."""
        pid = self.pid
        match resource:
            case Resource.MEMORY if self.requests:
                used = usage.memory_bytes(pid, "pss") if pid else 0
                return max(used, 1 if self.report else self._min_bytes)
            case Resource.GPU_MEMORY if self.gpu is not None and self.gpu in gpus:
                listed = nvml.memory_of(usage.family(pid)) if pid and self.report else None
                return listed or nvml.total_bytes(self.gpu) or 1  # An unknown share may be the whole GPU.
            case Resource.PORTS:
                return 2 if self.rest_port else 0
            case Resource.PROCESSES:
                return 1 if self.row >= 0 else 0
        return 0

    def over_memory_limit(self) -> str | None:
        limit = self._plan.settings.memory_limit_mb
        if limit and self.pid and (used := usage.memory_bytes(self.pid, "uss") / MIB) > limit:
            return f"uses {used:.0f} MiB, above its memory_limit_mb of {limit:g},"
        return None

    def describe_exit(self) -> str:
        if self._killed_for:
            return f"was stopped because {self._killed_for}"
        return processes.describe_exit(self.exit_code or 0)

    def output_tail(self) -> str:
        tail = self._output.tail() if self._output else ""
        return f". Its last output:\n{tail}" if tail else ""

    async def _launch(self, output: Output, memory: MemoryReservation, device: Device) -> None:
        host, plan, self.gpu = self._host, self._plan, device.gpu
        self.requests = host.disk_reserve.retry_if_full(self._make_files)
        if Trait.PORTS in plan.traits:
            self.grpc_port, self.rest_port = host.ports.take_pair()
        parent = self._parent.launched if self._parent else None
        launched, self.start = await host.launcher.launch(plan, parent, output)
        self.launched = launched
        host.children.tag(launched.child)
        memory.pid, oom_kills = launched.child.pid, host.memory.oom_kills()
        if memory.shortage:
            raise memory.shortage
        spec = InstanceSpec(
            plan, host.paths, self.id, self.rest_port, self.grpc_port, device, self._is_parent
        )
        with first_to_be_killed(launched.child.pid):
            report = await launched.assign(spec)
        if memory.shortage:
            raise memory.shortage
        if report is None:
            await host.children.kill(launched.child)
            output.close()
            if self.exit_code == -signal.SIGKILL and host.memory.oom_kills() > oom_kills:
                cause = "the kernel killed the model's process for lack of memory while it was loading"
                raise Exhausted(cause, Resource.MEMORY)
            raise Error(f"the model's process {self.describe_exit()} while loading{self.output_tail()}")
        if plan.preimports:
            if reason := report.get("wrong_template"):
                host.launcher.lessons.bar(plan.preimports, reason)
                raise _WrongTemplate(reason)
            host.launcher.lessons.learn(plan.preimports, report.pop("imported", ()))
        if "error" in report:
            error = from_wire(report)
            if isinstance(error, Exhausted) and error.resource is Resource.MEMORY and not error.needed:
                # The amount is unknown. A guess of what is free spares the store from a runaway handler.
                error.needed = max(host.memory.spare(), 1)
            raise error
        self.report = report
        self.gpu = self.gpu if report.get("uses_gpu") else None
        if excess := self.over_memory_limit():
            raise Error(f"the model {excess} as soon as it is loaded")

    def _make_files(self) -> RunningRequests:
        self._host.paths.instance(self.id).mkdir(exist_ok=True)
        return RunningRequests(self._host.paths.activity(self.id), self._plan.slots)

    def _log_stacks(self) -> None:
        with contextlib.suppress(OSError):
            if text := self._host.paths.stacks(self.id).read_text(errors="replace"):
                log = logs.for_model(self._plan.name)
                log.warning("instance %d is killed because %s. Its threads:", self.id, self._killed_for)
                for line in list(filter(None, text.splitlines()))[-_MAX_STACK_LINES:]:
                    log.warning("%s", line)

    async def _release(self) -> None:
        if self.launched:
            await self._host.children.kill(self.launched.child)
            self._host.memory.forget(self.launched.child.pid)
            self.launched.writer.close()
        if self._killed_for:
            self._log_stacks()
        self._host.ports.release(self.grpc_port, self.rest_port)
        self.gpu = self.grpc_port = self.rest_port = None
        self._host.totals.keep(self._host.paths.instance(self.id), self._plan.name, self.id)
        shutil.rmtree(self._host.paths.instance(self.id), ignore_errors=True)
