"""What versions cost a model that has no rule, and what a shadow costs its callers."""

import shutil
from collections.abc import Callable
from dataclasses import replace

from benchmarks.models import Model, python_model, saved_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target, rate
from benchmarks.servers.base import Server
from benchmarks.servers.mms import MmsWithoutReleases
from benchmarks.traffic import call

MODELS: dict[str, Callable[[], Model]] = {
    "Python handler": python_model,
    "small SavedModel": lambda: saved_model("small"),
}
NOW = {name: Metric(f"{name} with no rule, 32 connections", "requests/s") for name in MODELS}
BEFORE = {name: Metric(f"{name}, before versions had rules", "requests/s") for name in MODELS}
ALONE = Metric("p99 of one caller of a dense model", "ms")
SHADOWED = Metric("the same with a shadow", "ms")


def measure(server: Server, effort: Effort) -> Samples:
    with MmsWithoutReleases() as earlier:
        for name, make in MODELS.items():
            model = make()
            for each in (server, earlier):
                each.load(model)
            yield from effort.interleave(
                {NOW[name]: rate(server.traffic(model)), BEFORE[name]: rate(earlier.traffic(model))}
            )

    # Each version computes on one core, so the other is idle but for the front end and the load generator.
    dense = replace(saved_model("dense"), settings={"intra_op_threads": 1, "default_version": 1})
    shutil.copytree((folder := server.stage(dense)) / "1", folder / "2")
    server.load(dense)

    def p99_ms(shadow: str, seconds: int) -> float:
        call("PUT", f"{server.url}/models/{dense.name}?shadow={shadow}&synchronous=true")
        return server.traffic(dense).run(1, seconds).p99_ms

    yield from effort.interleave(
        {ALONE: lambda seconds: p99_ms("none", seconds), SHADOWED: lambda seconds: p99_ms("2", seconds)}
    )


SCENARIO = Scenario(
    "releases",
    "Releases",
    measure,
    metrics=(*NOW.values(), *BEFORE.values(), ALONE, SHADOWED),
    targets=(
        *(Target(NOW[name], at_least=0.97, baseline=BEFORE[name]) for name in MODELS),
        Target(SHADOWED, at_most=1.1, baseline=ALONE),
    ),
)
