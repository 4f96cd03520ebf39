"""An empty server, and one that comes back with ten each of four kinds of model."""

import time

from benchmarks.models import library_model, saved_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target
from benchmarks.scenarios.density import settled_pss_mib
from benchmarks.servers.base import Server
from benchmarks.servers.mms import Mms, ReleasedMms
from benchmarks.traffic import call

EMPTY = Metric("PSS of an empty server", "MiB")
RESTART = Metric("start to an answer from all 40", "ms")


def measure(server: Server, effort: Effort) -> Samples:
    assert isinstance(server, Mms)
    kinds = (*map(library_model, ("forest", "booster", "network")), saved_model("small"))
    models = [each for kind in kinds for each in kind.copies(10)]
    flags = ("--state-dir", server.folder / "state", "--model-root", server.folder)
    with type(server)(*flags) as first:
        time.sleep(5)  # The first release starts a template in the background.
        yield EMPTY, settled_pss_mib(first)
        for model in models:
            call(
                "POST",
                f"{first.url}/models",
                json={"model_name": model.name, "url": str(server.stage(model))},
            )
    for _ in range(effort.rounds):
        start = time.perf_counter()
        with type(server)(*flags) as again:
            for model in models:
                again.traffic(model).once()
            yield RESTART, (time.perf_counter() - start) * 1e3


SCENARIO = Scenario(
    "restart",
    "Start-up",
    measure,
    metrics=(EMPTY, RESTART),
    targets=(Target(EMPTY, at_most=130), Target(RESTART, at_least=5, rivals=(ReleasedMms.name,))),
    others=(ReleasedMms.name,),
)
