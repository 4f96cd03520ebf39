"""What one more model of a Python library costs a server that already has one."""

import functools
from dataclasses import replace

from benchmarks.models import Model, library_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target, load_ms
from benchmarks.scenarios.density import settled_pss_mib
from benchmarks.servers.base import Server
from benchmarks.servers.mlserver import MLServer, SharedMLServer
from benchmarks.servers.mms import Mms
from benchmarks.servers.triton import Triton

PEERS = (MLServer.name, SharedMLServer.name, Triton.name)
LOAD = Metric("load call to first prediction, with a handler", "ms")
LOAD_BARE = Metric("the same with no code", "ms")
LOAD_COLD = Metric("with a handler, in a new interpreter", "ms")
PSS = Metric("PSS beyond its file, with a handler", "MiB")
PSS_BARE = Metric("PSS beyond its file, with no code", "MiB")


def measure(name: str, server: Server, effort: Effort) -> Samples:
    model = library_model(name)
    yield from _further(server, model, effort.rounds, LOAD, PSS)
    if isinstance(server, Mms):
        bare = replace(model, name=f"bare-{name}", has_handler=False)
        yield from _further(server, bare, effort.rounds, LOAD_BARE, PSS_BARE)
        for each in replace(model, name=f"cold-{name}", settings={"use_template": False}).copies(
            effort.rounds
        ):
            yield LOAD_COLD, load_ms(server, each)


def _further(server: Server, model: Model, count: int, load: Metric, pss: Metric) -> Samples:
    """Two come first, because what the first imports for itself goes into a template with the second."""
    assert model.file
    models = model.copies(2 + count)
    server.load(*models[:2])
    before = settled_pss_mib(server)
    for each in models[2:]:
        yield load, load_ms(server, each)
    files = model.file.glob("*.safetensors") if model.file.is_dir() else [model.file]
    yield pss, (settled_pss_mib(server) - before) / count - sum(each.stat().st_size for each in files) / 2**20
    server.unload_all()


def _scenario(name: str, title: str, times: int, mebibytes: int) -> Scenario:
    return Scenario(
        name,
        f"A further {title}",
        functools.partial(measure, name),
        metrics=(LOAD, LOAD_BARE, LOAD_COLD, PSS, PSS_BARE),
        targets=(
            *(Target(each, at_least=times, baseline=LOAD_COLD) for each in (LOAD, LOAD_BARE)),
            *(Target(each, at_most=mebibytes) for each in (PSS, PSS_BARE)),
        ),
        others=PEERS,
    )


SCENARIOS = (
    _scenario("forest", "scikit-learn forest", 15, 15),
    _scenario("booster", "XGBoost model", 15, 15),
    _scenario("network", "small PyTorch model", 15, 15),
    _scenario("distilbert", "DistilBERT", 8, 60),
)
