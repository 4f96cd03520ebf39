"""TorchServe's `context.metrics`. It needs no `ts` package, which a handler need not import."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mms.metrics.dimension import Dimension
from mms.metrics.metrics_store import Metric

_IMPLIED = ("ModelName", "Level")  # Every series has the model's name already.


@dataclass
class CachedMetric:
    store: list[Metric]
    metric_name: str
    unit: str
    dimension_names: list[str]
    kind: Any

    def add_or_update(
        self, value: float, dimension_values: Sequence[object] = (), request_id: str = ""
    ) -> None:
        if len(dimension_values) != len(self.dimension_names):
            logging.error("metric %s needs a value for each of %s", self.metric_name, self.dimension_names)
        else:
            self.update(value, request_id, list(map(Dimension, self.dimension_names, dimension_values)))

    def update(self, value: float, request_id: str = "", dimensions: Iterable[Any] = ()) -> None:
        if self.kind == "counter" and isinstance(value, int | float) and value < 0:
            logging.error("metric %s is a counter, and cannot take %s", self.metric_name, value)
            return
        labels = [each for each in dimensions or () if each.name not in _IMPLIED]
        self.store.append(Metric(self.kind, self.metric_name, value, self.unit, labels))


class MetricsCache:
    """A `metric_type` is a member of TorchServe's MetricTypes, whose values are our own names."""

    def __init__(self, model_name: str) -> None:
        self.model_name, self.request_ids = model_name, None
        self.store: list[Metric] = []
        self._cache: dict[tuple[str, str], CachedMetric] = {}

    def add_metric_to_cache(
        self, metric_name: str, unit: str, dimension_names: Iterable[str] = (), metric_type: Any = "counter"
    ) -> CachedMetric:
        kind = getattr(metric_type, "value", metric_type)
        metric = CachedMetric(self.store, metric_name, unit, list(dimension_names or ()), kind)
        self._cache[kind, metric_name] = metric
        return metric

    def get_metric(self, metric_name: str, metric_type: Any = "counter") -> CachedMetric:
        if metric := self._cache.get((getattr(metric_type, "value", metric_type), metric_name)):
            return metric
        from ts.metrics.metric_cache_errors import MetricsCacheKeyError

        raise MetricsCacheKeyError(f"There is no {metric_type} named {metric_name}")

    def add_metric(
        self,
        name: str,
        value: float,
        unit: str = "",
        idx: object = None,
        dimensions: Sequence[Any] = (),
        metric_type: Any = "counter",
    ) -> None:
        metric = self._cache.get((getattr(metric_type, "value", metric_type), name))
        names = [*(each.name for each in dimensions or ()), *_IMPLIED]
        metric = metric or self.add_metric_to_cache(name, unit, dict.fromkeys(names), metric_type)
        metric.update(value, dimensions=dimensions)

    def add_counter(
        self, name: str, value: float, idx: object = None, dimensions: Sequence[Any] = ()
    ) -> None:
        self.add_metric(name, value, "count", idx, dimensions)

    def add_error(self, name: str, value: float, dimensions: Sequence[Any] = ()) -> None:
        self.add_metric(name, value, "", None, dimensions)

    def add_time(
        self,
        name: str,
        value: float,
        idx: object = None,
        unit: str = "ms",
        dimensions: Sequence[Any] = (),
        metric_type: Any = "gauge",
    ) -> None:
        self.add_metric(name, value, unit, idx, dimensions, metric_type)

    def add_size(
        self,
        name: str,
        value: float,
        idx: object = None,
        unit: str = "MB",
        dimensions: Sequence[Any] = (),
        metric_type: Any = "gauge",
    ) -> None:
        self.add_metric(name, value, unit, idx, dimensions, metric_type)

    def add_percent(
        self,
        name: str,
        value: float,
        idx: object = None,
        dimensions: Sequence[Any] = (),
        metric_type: Any = "gauge",
    ) -> None:
        self.add_metric(name, value, "percent", idx, dimensions, metric_type)
