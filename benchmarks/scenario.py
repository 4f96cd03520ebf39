"""What a scenario is: a way to measure, and the targets for its figures."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeAlias

from benchmarks.models import Model
from benchmarks.servers.base import Server
from benchmarks.traffic import Round, Traffic


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")


Samples: TypeAlias = Iterator[tuple[Metric, float]]


@dataclass(frozen=True)
class Target:
    """A bound on the median of `mms`: on its ratio to the best rival or to `baseline`, or else on itself.

    `at_least` bounds how many times better `mms` is, and `at_most` how many times as much it takes.
    """

    metric: Metric
    at_least: float | None = None
    at_most: float | None = None
    rivals: tuple[str, ...] = ()
    baseline: Metric | None = None  # another figure of `mms`


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: int

    def repeat(self, server: Server, traffic: Traffic, connections: int) -> Iterator[Round]:
        traffic.run(connections, max(1, server.cold_rounds * self.seconds))
        server.cold_rounds = 0
        for _ in range(self.rounds):
            yield traffic.run(connections, self.seconds)

    def interleave(self, measurements: dict[Metric, Callable[[int], float]]) -> Samples:
        """Each takes a number of seconds. They warm up, then take turns, so that drift reaches all alike."""
        order = list(measurements.items())
        for _, measure in order:
            measure(self.seconds)
        for _ in range(self.rounds):
            for metric, measure in order:
                yield metric, measure(self.seconds)
            order.reverse()

    def side_by_side(self, pair: dict[Metric, tuple[Server, Traffic]]) -> Samples:
        """Two servers' rates at the same time on one CPU, where a change in the host's speed reaches both.

        This tells apart costs that differ by a few percent. Their threads stay on that CPU.
        """
        cpu, order = {min(os.sched_getaffinity(0))}, list(pair)
        for server, _ in pair.values():
            server.tree.keep_on(cpu)
        with ThreadPoolExecutor(2, initializer=os.sched_setaffinity, initargs=(0, cpu)) as pool:
            for number in range(1 + 2 * self.rounds):
                rates = list(pool.map(lambda each: rate(pair[each][1])(self.seconds), order))
                if number:  # The first round warms up.
                    yield from zip(order, rates, strict=True)
                order.reverse()


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    measure: Callable[[Server, Effort], Samples]  # gets a running server that has no models
    metrics: tuple[Metric, ...]
    targets: tuple[Target, ...]
    others: tuple[str, ...] = ()  # the servers that run it besides `mms`
    charted: tuple[Metric, ...] = ()


def collect(samples: Iterable[tuple[Metric, float]]) -> dict[str, list[float]]:
    values = defaultdict(list)
    for metric, value in samples:
        values[metric.label].append(value)
    return dict(values)


def rate(traffic: Traffic) -> Callable[[int], float]:
    return lambda seconds: traffic.run(32, seconds).rate


def latency_ms(traffic: Traffic) -> Callable[[int], float]:
    """A round is long enough for two replies, however slow they are."""
    start = time.perf_counter()
    traffic.once()
    shortest = math.ceil(2.5 * (time.perf_counter() - start))
    return lambda seconds: traffic.run(1, max(seconds, shortest)).p50_ms


def load_ms(server: Server, model: Model) -> float:
    """From the load call to the first right answer."""
    server.stage(model)
    start = time.perf_counter()
    server.load(model)
    return (time.perf_counter() - start) * 1e3
