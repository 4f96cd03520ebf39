"""How long the unluckiest caller waits in a queue. In order of arrival, that is one round of the queue."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks.models import python_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target
from benchmarks.servers.base import Server
from benchmarks.servers.mms import Mms
from benchmarks.traffic import Traffic
from benchmarks.workspace import SERVED

_CLIENTS, _WORK_MS = 32, 40
_REQUESTS = 4 * _CLIENTS

ONE_WORKER = Metric("longest wait", "ms")
FOUR_WORKERS = Metric("longest wait, with four front-end workers", "ms")


def measure(server: Server, effort: Effort) -> Samples:
    model = replace(python_model(), name="slow", settings={"handler": "slow_handler.py"})
    for metric, workers in ((ONE_WORKER, 1), (FOUR_WORKERS, 4)):
        with Mms("--http-workers", workers) as own:
            shutil.copy(SERVED / "slow_handler.py", own.stage(model))
            for _ in range(effort.rounds):
                own.load(model)  # anew, so that each round includes making the connections to the instance
                yield metric, _longest_wait_ms(own.traffic(model))
                own.unload_all()


def _longest_wait_ms(traffic: Traffic) -> float:
    """wrk would leave out the requests that still wait when it stops, which are the ones that matter."""

    def wait_ms(_: int) -> float:
        start = time.perf_counter()
        traffic.once()
        return (time.perf_counter() - start) * 1e3

    with ThreadPoolExecutor(_CLIENTS) as clients:
        return max(clients.map(wait_ms, range(_REQUESTS)))


SCENARIO = Scenario(
    "fairness",
    f"{_CLIENTS} clients on a {_WORK_MS} ms handler",
    measure,
    metrics=(ONE_WORKER, FOUR_WORKERS),
    targets=tuple(
        Target(each, at_most=round(1.3 * _CLIENTS * _WORK_MS)) for each in (ONE_WORKER, FOUR_WORKERS)
    ),
)
