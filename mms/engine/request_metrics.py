"""Counts and latencies of REST inference, under TF Serving's names."""

import prometheus_client

from mms.core.errors import Code

_COUNT = ":tensorflow:serving:request_count"
_LATENCY = ":tensorflow:serving:request_latency"
_BOUNDS_US = [round(10 * 1.8**power, 3) for power in range(33)]
_MAX_UNSERVED_NAMES = 100


class RequestMetrics:
    def __init__(self) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._models: set[str] = set()
        self._registry = prometheus_client.CollectorRegistry()
        self._counts = prometheus_client.Counter(
            _COUNT, "Requests, by their status.", ["model_name", "status"], registry=self._registry
        )
        self._latencies = prometheus_client.Histogram(
            _LATENCY,
            "Microseconds that successful requests took.",
            ["model_name", "API", "entrypoint"],
            registry=self._registry,
            buckets=_BOUNDS_US,
        )

    def record(self, model: str, verb: str, code: Code, duration_s: float) -> None:
        # Clients can make up any number of names, so failures alone must not add series without end.
        if code is Code.OK or len(self._models) < _MAX_UNSERVED_NAMES:
            self._models.add(model)
        self._counts.labels(model if model in self._models else "", code.name).inc()
        if code is Code.OK:
            self._latencies.labels(model, verb, "REST").observe(duration_s * 1e6)

    def render(self) -> bytes:
        # The library adds a suffix to every counter's name, and TF Serving's has none.
        text = prometheus_client.generate_latest(self._registry)
        return text.replace(f"{_COUNT}_total".encode(), _COUNT.encode())
