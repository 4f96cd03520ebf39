"""A small forest and a small booster, asked for one row at a time."""

from dataclasses import replace

from benchmarks.models import library_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target
from benchmarks.scenarios.libraries import PEERS
from benchmarks.servers.base import Server
from benchmarks.servers.mms import Mms

RATES = {name: Metric(f"{name}, 32 connections", "requests/s") for name in ("forest", "booster")}
UNMERGED = {name: Metric(f"{name}, with batch_size 1", "requests/s") for name in RATES}


def measure(server: Server, effort: Effort) -> Samples:
    for name, metric in RATES.items():
        models = {metric: replace(library_model(name), has_handler=not isinstance(server, Mms))}
        if isinstance(server, Mms):
            models[UNMERGED[name]] = replace(models[metric], name=f"lone-{name}", settings={"batch_size": 1})
        for key, model in models.items():
            server.load(model)
            yield from ((key, each.rate) for each in effort.repeat(server, server.traffic(model), 32))


SCENARIO = Scenario(
    "rows",
    "One row at a time",
    measure,
    metrics=(*RATES.values(), *UNMERGED.values()),
    targets=tuple(Target(each, at_least=2, rivals=PEERS[:2]) for each in RATES.values()),
    others=PEERS,
)
