"""A handler that does next to nothing, which leaves the server's own cost."""

from dataclasses import replace

from benchmarks.models import python_model
from benchmarks.proxy import nginx_before
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target
from benchmarks.servers import PEERS
from benchmarks.servers.base import Server
from benchmarks.servers.falcon_echo import FalconEcho

BUSY = Metric("32 connections", "requests/s")
P99 = Metric("p99 at 32 connections", "ms")
LONE = Metric("1 connection", "requests/s")
RECONNECTING = Metric("32 clients, a new connection for each request", "requests/s")
PROXIED = Metric("32 connections through nginx", "requests/s")


def measure(server: Server, effort: Effort) -> Samples:
    server.load(model := python_model())
    traffic = server.traffic(model)
    for each in effort.repeat(server, traffic, 32):
        yield BUSY, each.rate
        yield P99, each.p99_ms
    for each in effort.repeat(server, traffic, 1):
        yield LONE, each.rate
    for each in effort.repeat(server, replace(traffic, keep_alive=False), 32):
        yield RECONNECTING, each.rate
    with nginx_before(server.port) as url:
        for each in effort.repeat(server, replace(traffic, url=url), 32):
            yield PROXIED, each.rate


SCENARIO = Scenario(
    "python",
    "Trivial Python handler",
    measure,
    metrics=(BUSY, P99, LONE, RECONNECTING, PROXIED),
    targets=(
        Target(BUSY, at_least=1.5, rivals=PEERS),
        Target(BUSY, at_least=3, rivals=(FalconEcho.name,)),
        Target(P99, at_most=1, rivals=PEERS),
        Target(LONE, at_least=1, rivals=PEERS),
        Target(RECONNECTING, at_least=1, rivals=PEERS),
        Target(PROXIED, at_least=1.5, rivals=PEERS),
    ),
    others=(*PEERS, FalconEcho.name),
    charted=(BUSY,),
)
