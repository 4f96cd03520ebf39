"""A thousand scikit-learn forests in a folder store with room for a hundred, each request for a cold one."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace

from benchmarks.models import library_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target
from benchmarks.servers.base import Server
from benchmarks.servers.mms import Mms
from benchmarks.workspace import ROOT, environment

MODELS, ROOM, _PER_ROUND = 1000, 100, 50

COLD = Metric("median cold request", "ms")
FORK = Metric("a plain fork, load and prediction", "ms")


def measure(server: Server, effort: Effort) -> Samples:
    original = replace(library_model("forest"), has_handler=False)
    assert original.file
    models, file = original.copies(MODELS), server.stage(original) / original.file.name
    (store := server.folder / "forests").mkdir()
    for model in models:
        os.link(file, store / f"{model.name}.joblib")
    command = [sys.executable, "-m", "benchmarks.plain_fork", str(original.file.parent), str(_PER_ROUND)]
    with Mms("--store", store, "--max-models", ROOM) as serving:

        def ask_ms() -> float:
            traffic, start = serving.traffic(models.pop()), time.perf_counter()
            traffic.once()
            return (time.perf_counter() - start) * 1e3

        for _ in range(ROOM):  # From now on, each load also evicts.
            ask_ms()
        for _ in range(effort.rounds):
            yield COLD, statistics.median(ask_ms() for _ in range(_PER_ROUND))
            yield FORK, float(subprocess.check_output(command, cwd=ROOT, env=environment()))


SCENARIO = Scenario(
    "forests",
    f"A store of {MODELS:,} forests",
    measure,
    metrics=(COLD, FORK),
    targets=(Target(COLD, at_most=3, baseline=FORK),),
)
