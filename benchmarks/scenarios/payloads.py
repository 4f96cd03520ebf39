"""How time and memory grow with the size of a request."""

from dataclasses import replace

import numpy as np

from benchmarks.models import CSV, JSON, JSON_LINES, NPY, Model, saved_model
from benchmarks.scenario import Effort, Metric, Samples, Scenario, Target, latency_ms
from benchmarks.servers.base import Server
from benchmarks.servers.mms import Mms

_FORMATS = {"JSON": JSON, "CSV": CSV, "JSON lines": JSON_LINES, ".npy": NPY}
_LINE_FORMATS = ("CSV", "JSON lines")
_SMALL, _LARGE, _COLUMN = "at 1x", "at 10x", "in one column"
_CASES = [(kind, size) for kind in _FORMATS for size in (_SMALL, _LARGE)]
_CASES += [(kind, _COLUMN) for kind in ("JSON", *_LINE_FORMATS)]

TIME = {(kind, size): Metric(f"{kind} {size}, time", "ms") for kind, size in _CASES}
PEAK = {(kind, size): Metric(f"{kind} {size}, peak memory", "MiB") for kind, size in _CASES}
PEAK_PER_BODY = {
    (kind, size): Metric(f"{kind} {size}, peak memory over body size", "x")
    for kind, size in _CASES
    if kind in _LINE_FORMATS
}


def measure(server: Server, effort: Effort) -> Samples:
    rows, column = saved_model("row_sums"), saved_model("column_sum")
    server.load(rows, column)
    large = replace(rows, x=np.tile(rows.x, (10, 1)), y=np.tile(rows.y, 10))
    models = {_SMALL: rows, _LARGE: large, _COLUMN: column}
    traffic = {
        (kind, size): server.traffic(models[size], content_type=_FORMATS[kind]) for kind, size in _CASES
    }
    # There are many cases, and the median time of one request settles quickly.
    brief = replace(effort, seconds=max(1, effort.seconds // 2))
    yield from brief.interleave({TIME[case]: latency_ms(each) for case, each in traffic.items()})
    for (kind, size), each in traffic.items():
        peak = _peak_mib(models[size], _FORMATS[kind])
        yield PEAK[kind, size], peak
        if kind in _LINE_FORMATS:
            yield PEAK_PER_BODY[kind, size], peak * 2**20 / len(each.body)


def _peak_mib(model: Model, content_type: str) -> float:
    """On a new server, because one that has kept freed memory would seem to need none."""
    x = model.x[:2]
    tiny = replace(model, x=x, y=x.sum(axis=-1).reshape(-1))  # both models add up the last axis
    with Mms() as server:
        server.load(tiny)
        server.traffic(tiny, content_type=content_type).once()
        return server.tree.peak_growth_mib(server.traffic(model, content_type=content_type).once)


SCENARIO = Scenario(
    "payloads",
    "Payloads",
    measure,
    metrics=(*TIME.values(), *PEAK.values(), *PEAK_PER_BODY.values()),
    targets=(
        *(
            Target(table[kind, _LARGE], at_most=12, baseline=table[kind, _SMALL])
            for table in (TIME, PEAK)
            for kind in _FORMATS
        ),
        *(Target(TIME[kind, size], at_most=2, baseline=TIME["JSON", size]) for kind, size in PEAK_PER_BODY),
        *(Target(metric, at_most=20) for metric in PEAK_PER_BODY.values()),
    ),
)
