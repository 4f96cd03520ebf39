"""The text of `/metrics`."""

import asyncio
import functools
import itertools
import time
from collections.abc import Iterator

from mms.ipc import metric_files
from mms.ipc.frames import Header
from mms.ipc.metric_files import Series
from mms.ipc.state import InstanceState
from mms.supervisor.host import Host
from mms.supervisor.models.registry import Registry
from mms.supervisor.telemetry import by_version, totals
from mms.system import nvml, usage

_HELP = {
    "mms_requests_total": "Requests to a model, by HTTP status.",
    "mms_request_seconds": "Time from a complete request to the start of its reply.",
    "mms_version_requests_total": "Requests to a version, by HTTP status.",
    "mms_version_request_seconds": "The same time as mms_request_seconds, by version.",
    "mms_shadow_requests_total": "Copies of requests for a shadow version, by result.",
    "mms_shadow_seconds": "Time that a shadow version took for a copy.",
    "mms_shadow_largest_difference": "The largest difference between a shadow's number and the callers'.",
    "mms_queue_seconds": "Time that a request waited in an instance's queue.",
    "mms_compute_seconds": "Time that a request ran in an instance.",
    "mms_batch_size": "Requests or rows in each batch.",
    "mms_queue_depth": "Requests that wait in the queues of a model's instances.",
    "mms_in_flight": "Requests that wait or run.",
    "mms_instances": "Instances that are ready.",
    "mms_memory_bytes": "Proportional set size of a model's processes.",
    "mms_gpu_memory_bytes": "GPU memory of a model's processes.",
    "mms_loads_total": "Loads, by result.",
    "mms_evictions_total": "Evictions from memory.",
    "mms_restarts_total": "Instances that died, hung or outgrew their memory limit.",
}
_MEMORY_AGE_S = 5.0  # Reading it takes milliseconds for each process.
_MEMORY_BUDGET_S = 0.1  # One report spends this long on reading it again, oldest figures first.


_Row = tuple[Series, list[float]]
_Process = tuple[str, int, bool]  # This is a model's name, a pid, and whether it is on a GPU.


class Metrics:
    def __init__(self, host: Host, registry: Registry) -> None:
        self._host, self._registry = host, registry
        self._memory: dict[
            int, tuple[float, int, int]
        ] = {}  # A pid leads to a time, host bytes and GPU bytes.

    async def report(self) -> Header:
        """Files are read, and the text is made, off the loop."""
        return {"text": await asyncio.to_thread(self._finish, *await self._gather(None))}

    async def traffic(self, name: str | None) -> Header:
        """For one name or for all, each version's figures."""
        table, rows, _, _ = await self._gather(name)
        rows += [*table.items(), *await asyncio.to_thread(list, metric_files.read(self._host.paths.run))]
        models = self._registry.models.values()
        versioned = {each.name for each in models if each.version or (each.plan and each.plan.servables)}
        return {"models": by_version.summarise(rows, name, versioned)}

    async def _gather(self, only: str | None) -> tuple[totals.Table, list[_Row], list[_Process], set[str]]:
        wanted = (each for each in self._registry.all_models() if only in (None, each.name))
        names = {each.id: model.name for model in wanted for each in model.instances}
        by_instance = await asyncio.to_thread(self._read, names)
        # This pass stays on the loop, so that an instance that died meanwhile counts only in the totals.
        table = dict(self._host.totals.table)
        rows: list[_Row] = []
        pids: list[_Process] = []
        for model in self._registry.all_models():
            name, instances = model.name, model.instances
            in_flight = sum(each.in_flight() for each in instances)
            queued = in_flight and max(0, in_flight - sum(len(each.running()) for each in instances))
            ready = sum(each.state is InstanceState.READY for each in instances)
            gauges = {"mms_instances": ready, "mms_in_flight": in_flight, "mms_queue_depth": queued}
            rows += [(_gauge(gauge, name), [value]) for gauge, value in gauges.items()]
            for each in instances:
                rows += by_instance.pop(each.id, [])
                if pid := each.process.pid:
                    pids.append((name, pid, each.process.gpu is not None))
        loaded = {each.name for each in self._registry.all_models()}
        return table, rows, pids, loaded

    def _read(self, names: dict[int, str]) -> dict[int, list[_Row]]:
        folder = self._host.paths.instance
        return {each: list(totals.of_instance(folder(each), name, each)) for each, name in names.items()}

    def _finish(self, table: totals.Table, rows: list[_Row], pids: list[_Process], loaded: set[str]) -> str:
        table = by_version.exported([*table.items(), *rows], metric_files.read(self._host.paths.run), loaded)
        self._memory = memory = self._measure({pid: on_gpu for _, pid, on_gpu in pids})
        for name, pid, _ in pids:
            totals.add(table, _gauge("mms_memory_bytes", name), [memory[pid][1]])
            totals.add(table, _gauge("mms_gpu_memory_bytes", name), [memory[pid][2]])
        # A store has thousands of names, so only counters are shown for those that are not loaded.
        shown = {
            each: values
            for each, values in table.items()
            if each.kind == "counter" or each.labels[0][1] in loaded
        }
        return "".join(_render(shown))

    def _measure(self, on_gpu: dict[int, bool]) -> dict[int, tuple[float, int, int]]:
        memory = {pid: self._memory.get(pid) or _memory_of(pid, on_gpu[pid]) for pid in on_gpu}
        began = time.monotonic()
        for pid in sorted(memory, key=memory.__getitem__):
            if began - memory[pid][0] < _MEMORY_AGE_S or time.monotonic() - began > _MEMORY_BUDGET_S:
                break
            memory[pid] = _memory_of(pid, on_gpu[pid])
        return memory


def _memory_of(pid: int, on_gpu: bool) -> tuple[float, int, int]:
    gpu_bytes = nvml.memory_of(usage.family(pid)) if on_gpu else 0
    return time.monotonic(), usage.memory_bytes(pid, "pss"), gpu_bytes or 0


def _gauge(name: str, model: str) -> Series:
    return Series("gauge", name, (("model", model),))


def _render(table: totals.Table) -> Iterator[str]:
    taken: set[str] = set()
    for (name, kind), family in itertools.groupby(
        sorted(table, key=lambda each: (each.name, each)), lambda each: (each.name, each.kind)
    ):
        names = {name, *(f"{name}_{part}" for part in ("bucket", "sum", "count") if kind == "histogram")}
        if names & taken:  # The format cannot hold two kinds of metric under one name.
            continue
        taken |= names
        yield f"# HELP {name} {_HELP.get(name, 'Set by a handler.')}\n# TYPE {name} {kind}\n"
        for series in family:
            values = table[series]
            if kind == "histogram":
                counts = list(itertools.accumulate(values[:-1]))
                yield _lines(series) % (*counts, values[-1], counts[-1])
            else:
                yield _lines(series) % values[0]


@functools.lru_cache(8192)
def _lines(series: Series) -> str:
    """Its text, with a % field for each number. prometheus_client would write it many times slower."""
    name = series.name
    labels = ",".join(f'{key}="{_escape(value)}"' for key, value in series.labels).replace("%", "%%")
    if series.kind != "histogram":
        return f"{name}{{{labels}}} %.17g\n"
    buckets = "".join(f'{name}_bucket{{{labels},le="{bound}"}} %d\n' for bound in (*series.bounds, "+Inf"))
    return f"{buckets}{name}_sum{{{labels}}} %r\n{name}_count{{{labels}}} %d\n"


def _escape(text: str) -> str:
    text = text.encode(errors="replace").decode()
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
