"""A small SavedModel, which the peers call through TensorFlow's Python API."""

from benchmarks.models import saved_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target
from benchmarks.servers import PEERS
from benchmarks.servers.base import Server
from benchmarks.servers.falcon_echo import FalconEcho

BUSY = Metric("32 connections", "requests/s")


def measure(server: Server, effort: Effort) -> Samples:
    server.load(model := saved_model("small"))
    for each in effort.repeat(server, server.traffic(model), 32):
        yield BUSY, each.rate


SCENARIO = Scenario(
    "small",
    "Small SavedModel",
    measure,
    metrics=(BUSY,),
    targets=(Target(BUSY, at_least=6, rivals=PEERS), Target(BUSY, at_least=2, rivals=(FalconEcho.name,))),
    others=(*PEERS, FalconEcho.name),
    charted=(BUSY,),
)
