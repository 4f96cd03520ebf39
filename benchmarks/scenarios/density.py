"""What one more small SavedModel costs a server that already has one."""

import time

from benchmarks.models import saved_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target, load_ms
from benchmarks.servers import PEERS
from benchmarks.servers.base import FixedServer, Server
from benchmarks.servers.mlserver import SharedMLServer
from benchmarks.servers.mosec import Mosec

LOAD = Metric("load call to first prediction", "ms")
PSS = Metric("PSS", "MiB")


def measure(server: Server, effort: Effort) -> Samples:
    first, *further = saved_model("small").copies(1 + effort.rounds)
    server.load(first)
    before = settled_pss_mib(server)
    if isinstance(server, FixedServer):
        server.load(*further)
    else:
        for model in further:
            yield LOAD, load_ms(server, model)
    yield PSS, (settled_pss_mib(server) - before) / len(further)


def settled_pss_mib(server: Server) -> float:
    time.sleep(1)  # for work that follows a load, and for unloaded models to exit
    return server.tree.pss_mib()


SCENARIO = Scenario(
    "density",
    "A further small SavedModel",
    measure,
    metrics=(LOAD, PSS),
    targets=(
        Target(LOAD, at_least=15, rivals=tuple(each for each in PEERS if each != Mosec.name)),
        Target(PSS, at_most=40),
    ),
    others=(*PEERS, SharedMLServer.name),
    charted=(LOAD, PSS),
)
