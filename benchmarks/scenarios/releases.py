"""What versions cost a model that has no rule, and what a shadow costs its callers."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks.models import Model, library_model, python_model, saved_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target
from benchmarks.servers.base import Server
from benchmarks.servers.mms import Mms, MmsWithoutReleases
from benchmarks.traffic import call

MODELS: dict[str, Callable[[], Model]] = {
    "Python handler": python_model,
    "small SavedModel": lambda: saved_model("small"),
}
NOW = {name: Metric(f"{name} with no rule, on half a CPU", "requests/s") for name in MODELS}
BEFORE = {name: Metric(f"{name}, in a build without rules", "requests/s") for name in MODELS}
WATCHED: dict[str, Callable[[], Model]] = {
    "a forest": lambda: replace(library_model("forest"), has_handler=False),
    "a dense model": lambda: saved_model("dense"),
}
ALONE = {name: Metric(f"p99 of one caller of {name}", "ms") for name in WATCHED}
SHADOWED = {name: Metric(f"p99 of one caller of {name}, with a shadow", "ms") for name in WATCHED}


def measure(server: Server, effort: Effort) -> Samples:
    for name, make in MODELS.items():
        with Mms() as now, MmsWithoutReleases() as earlier:
            model, servers = make(), {NOW[name]: now, BEFORE[name]: earlier}
            for each in servers.values():
                each.load(model)
            yield from effort.side_by_side(
                {key: (each, each.traffic(model)) for key, each in servers.items()}
            )

    for name, make in WATCHED.items():
        # Each version computes on one core, and the other has only the front end and the load generator.
        model = replace(
            plain := make(),
            name=f"watched_{plain.name}",
            settings={"intra_op_threads": 1, "default_version": 1},
        )
        folder = server.stage(model)
        if model.file:
            (folder / "1").mkdir()
            (folder / model.file.name).rename(folder / "1" / model.file.name)
        shutil.copytree(folder / "1", folder / "2")
        server.load(model)
        alone, shadowed = (partial(_p99_ms, server, model, each) for each in ("none", "2"))
        yield from effort.interleave({ALONE[name]: alone, SHADOWED[name]: shadowed})


def _p99_ms(server: Server, model: Model, shadow: str, seconds: int) -> float:
    call("PUT", f"{server.url}/models/{model.name}?shadow={shadow}&synchronous=true")
    return server.traffic(model).run(1, seconds).p99_ms


SCENARIO = Scenario(
    "releases",
    "Releases",
    measure,
    metrics=(*NOW.values(), *BEFORE.values(), *ALONE.values(), *SHADOWED.values()),
    targets=(
        *(Target(NOW[name], at_least=0.97, baseline=BEFORE[name]) for name in MODELS),
        *(Target(SHADOWED[name], at_most=1.1, baseline=ALONE[name]) for name in WATCHED),
    ),
)
