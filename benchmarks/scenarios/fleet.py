"""Many small SavedModels on one server, against a second server that has one."""

import time

from benchmarks.models import saved_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target, load_ms, rate
from benchmarks.servers.base import Server
from benchmarks.servers.mms import Mms

MODELS = 200
_TIMED_LOADS = 10

ONE = Metric("a server with one", "requests/s")
AMONG = Metric("traffic to one of them", "requests/s")
ALL = Metric("traffic spread over all", "requests/s")
FIRST = Metric("first loads", "ms")
LAST = Metric("last loads", "ms")
IDLE = Metric("idle CPU", "% of a core")


def measure(server: Server, effort: Effort) -> Samples:
    models = saved_model("small").copies(MODELS)
    server.load(models[0])  # which may have to start the template
    times = [load_ms(server, model) for model in models[1:]]
    yield from ((FIRST, each) for each in times[:_TIMED_LOADS])
    yield from ((LAST, each) for each in times[-_TIMED_LOADS:])
    with Mms() as lone:
        lone.load(models[0])
        yield from effort.interleave(
            {
                ONE: rate(lone.traffic(models[0])),
                AMONG: rate(server.traffic(models[0])),
                ALL: rate(server.traffic(*models)),
            }
        )
    for _ in range(effort.rounds):
        start, used = time.monotonic(), server.tree.cpu_s()
        time.sleep(effort.seconds)
        yield IDLE, 100 * (server.tree.cpu_s() - used) / (time.monotonic() - start)


SCENARIO = Scenario(
    "fleet",
    f"{MODELS} models",
    measure,
    metrics=(ONE, AMONG, ALL, FIRST, LAST, IDLE),
    targets=(
        Target(AMONG, at_least=0.9, baseline=ONE),
        Target(ALL, at_least=0.85, baseline=ONE),
        Target(LAST, at_most=1.1, baseline=FIRST),
        Target(IDLE, at_most=5),
    ),
)
