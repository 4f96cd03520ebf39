"""Triton's client and its binary tensors, beside the server's own routes."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.models import Model, saved_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target
from benchmarks.servers.base import Server
from benchmarks.servers.mms import Mms
from benchmarks.workspace import PACKAGE, Failure

LARGE = Metric("ResNet-50 through tritonclient", "ms")
LARGE_NPY = Metric("ResNet-50 as .npy through requests", "ms")
SMALL = Metric("a small binary tensor, on half a CPU", "requests/s")
SMALL_INVOKE = Metric("the same as JSON on /invoke", "requests/s")


def measure(server: Server, effort: Effort) -> Samples:
    server.load(large := saved_model("resnet"), small := saved_model("small"))
    with _timer("binary", server, large) as binary_ms, _timer("npy", server, large) as npy_ms:
        yield from effort.interleave({LARGE: binary_ms, LARGE_NPY: npy_ms})

    # tritonclient itself is slower than the server, so wrk repeats the body that it makes.
    body = subprocess.check_output(_command("body", server, small))
    with Mms() as first, Mms() as second:
        for each in (first, second):
            each.load(small)
        binary = replace(
            first.traffic(small),
            paths=(f"/v2/models/{small.name}/infer",),
            body=body,
            headers=(("Inference-Header-Content-Length", str(len(body) - small.x.nbytes)),),
            parse=lambda reply: np.frombuffer(reply[-small.y.nbytes :], np.float32).reshape(small.y.shape),
            values_of=np.asarray,
        )
        yield from effort.side_by_side(
            {SMALL: (first, binary), SMALL_INVOKE: (second, second.traffic(small))}
        )


def _command(mode: str, server: Server, model: Model) -> list[str | Path]:
    assert model.saved_model
    script = Path(sys.prefix, "clients/bin/python"), "-P", PACKAGE / "triton_client.py"
    return [
        *script,
        mode,
        server.url.removeprefix("http://"),
        model.name,
        model.saved_model.with_name("sample.npz"),
    ]


@contextlib.contextmanager
def _timer(mode: str, server: Server, model: Model) -> Iterator[Callable[[int], float]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(_command(mode, server, model), stdin=pipe, stdout=pipe, text=True) as client:

        def median_ms(seconds: int) -> float:
            assert client.stdin and client.stdout
            print(seconds, file=client.stdin, flush=True)
            if not (line := client.stdout.readline()):
                raise Failure("the client exited")
            return float(line)

        yield median_ms


SCENARIO = Scenario(
    "v2",
    "Open Inference",
    measure,
    metrics=(LARGE, LARGE_NPY, SMALL, SMALL_INVOKE),
    targets=(
        Target(LARGE, at_most=1.05, baseline=LARGE_NPY),
        Target(SMALL, at_least=0.9, baseline=SMALL_INVOKE),
    ),
)
