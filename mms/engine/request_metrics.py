"""Counts and latencies of REST inference, in Prometheus's text format and under TF Serving's names."""

import bisect
import itertools
import threading
from collections import Counter, defaultdict

from mms.core.errors import Code

_COUNT = ":tensorflow:serving:request_count"
_LATENCY = ":tensorflow:serving:request_latency"
_BOUNDS_US = [round(10 * 1.8**power, 3) for power in range(33)]
_MAX_UNSERVED_NAMES = 100
_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class RequestMetrics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._models: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * (len(_BOUNDS_US) + 1))
        self._sums_us: defaultdict[str, float] = defaultdict(float)

    def record(self, model: str, verb: str, code: Code, duration_s: float) -> None:
        """Count a request. Only a successful one adds to the latencies."""
        with self._lock:
            # Clients can make up any number of names, so failures alone cannot add series without end.
            if code is Code.OK or len(self._models) < _MAX_UNSERVED_NAMES:
                self._models.add(model)
            name = model.translate(_LABEL_ESCAPES) if model in self._models else ""
            self._counts[f'model_name="{name}",status="{code.name}"'] += 1
            if code is Code.OK:
                labels = f'model_name="{name}",API="{verb}",entrypoint="REST"'
                self._buckets[labels][bisect.bisect_left(_BOUNDS_US, duration_s * 1e6)] += 1
                self._sums_us[labels] += duration_s * 1e6

    def render(self) -> bytes:
        with self._lock:
            lines = [f"# TYPE {_COUNT} counter"]
            lines += [f"{_COUNT}{{{labels}}} {count}" for labels, count in self._counts.items()]
            lines.append(f"# TYPE {_LATENCY} histogram")
            for labels, buckets in self._buckets.items():
                for bound, count in zip([*_BOUNDS_US, "+Inf"], itertools.accumulate(buckets), strict=True):
                    lines.append(f'{_LATENCY}_bucket{{{labels},le="{bound}"}} {count}')
                lines.append(f"{_LATENCY}_sum{{{labels}}} {self._sums_us[labels]}")
                lines.append(f"{_LATENCY}_count{{{labels}}} {sum(buckets)}")
        return "\n".join([*lines, ""]).encode()
