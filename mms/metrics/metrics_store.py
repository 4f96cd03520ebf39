"""The public class of `context.metrics`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from mms.metrics.dimension import Dimension

__all__ = ["Metric", "MetricsStore"]

_Kind: TypeAlias = Literal["counter", "gauge", "histogram"]
_Dimensions: TypeAlias = Iterable[Dimension] | None


@dataclass
class Metric:
    kind: _Kind
    name: str
    value: float | str
    unit: str | None
    dimensions: list[Dimension]


class MetricsStore:
    """Collects metrics in `store`, which the server empties after each batch.

    `idx` has no effect: as a label, a request's id would start a new series with every request.
    """

    def __init__(self, request_ids: Mapping[int, str] | str | None, model_name: str) -> None:
        self.request_ids = request_ids
        self.model_name = model_name
        self.store: list[Metric] = []

    def add_counter(
        self, name: str, value: float, idx: int | None = None, dimensions: _Dimensions = None
    ) -> None:
        self._add("counter", name, value, None, dimensions)

    def add_percent(
        self, name: str, value: float, idx: int | None = None, dimensions: _Dimensions = None
    ) -> None:
        self._add("gauge", name, value, "percent", dimensions)

    def add_time(
        self,
        name: str,
        value: float,
        idx: int | None = None,
        unit: str = "ms",
        dimensions: _Dimensions = None,
    ) -> None:
        self._add("histogram", name, value, _one_of(unit, "ms", "s"), dimensions)

    def add_size(
        self,
        name: str,
        value: float,
        idx: int | None = None,
        unit: str = "MB",
        dimensions: _Dimensions = None,
    ) -> None:
        self._add("gauge", name, value, _one_of(unit, "B", "kB", "MB", "GB"), dimensions)

    def add_metric(
        self,
        name: str,
        value: float,
        idx: int | None = None,
        unit: str | None = None,
        dimensions: _Dimensions = None,
    ) -> None:
        self._add("gauge", name, value, unit, dimensions)

    def add_error(self, name: str, value: float | str, dimensions: _Dimensions = None) -> None:
        """`value` is a count, or a message, which counts as one error."""
        self._add("counter", name, value, None, dimensions)

    def _add(
        self, kind: _Kind, name: str, value: float | str, unit: str | None, dimensions: _Dimensions
    ) -> None:
        labels = list(dimensions or ())
        if not all(isinstance(each, Dimension) for each in labels):
            raise ValueError(f"the dimensions of {name} must be a list of Dimension")
        self.store.append(Metric(kind, name, value, unit, labels))


def _one_of(unit: str, *units: str) -> str:
    if unit not in units:
        raise ValueError(f"the unit must be one of {', '.join(units)}, not {unit!r}")
    return unit
