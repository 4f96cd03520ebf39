"""What is measured. A new server is one module and one row."""

from benchmarks.servers.aws_like import AwsLike
from benchmarks.servers.base import Server
from benchmarks.servers.falcon_echo import FalconEcho
from benchmarks.servers.mlserver import MLServer, SharedMLServer
from benchmarks.servers.mms import Mms, ReleasedMms
from benchmarks.servers.mosec import Mosec
from benchmarks.servers.multi_model_server import MultiModelServer
from benchmarks.servers.triton import Triton

SERVERS: dict[str, type[Server]] = {
    each.name: each
    for each in (
        FalconEcho,
        AwsLike,
        Mms,
        ReleasedMms,
        Triton,
        Mosec,
        MultiModelServer,
        MLServer,
        SharedMLServer,
    )
}
# With a process for each model.
PEERS = (Triton.name, Mosec.name, MultiModelServer.name, MLServer.name)
