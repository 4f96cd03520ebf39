"""The objects that a predictor's constructor can ask for."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mms.instance import metrics
from mms.instance.conventions.cortex.models import ModelStore
from mms.ipc.plan import InstanceSpec

_Tags = Mapping[str, object] | None


class MetricsClient:
    def increment(self, metric: str, value: float = 1, tags: _Tags = None) -> None:
        metrics.emit("counter", metric, value, tags or {})

    def gauge(self, metric: str, value: float, tags: _Tags = None) -> None:
        metrics.emit("gauge", metric, value, tags or {})

    def histogram(self, metric: str, value: float, tags: _Tags = None) -> None:
        metrics.emit("histogram", metric, value, tags or {})


class ModelClient:
    """This is `python_client`, and the base of the other two."""

    def __init__(self, spec: InstanceSpec, load: Callable[[str, Path], Any]) -> None:
        folder = spec.paths.instance(spec.id) / "models"
        self._store = ModelStore(spec.plan.options.models, folder, load)

    @property
    def metadata(self) -> dict[str, dict[str, list[str]]]:
        return {
            name: {"versions": list(map(str, each))} for name, each in self._store.catalogue.versions.items()
        }

    def get_model(self, model_name: str | None = None, model_version: str | int = "latest") -> Any:
        return self._store.get(model_name, model_version)

    def follow_source(self) -> None:
        self._store.follow()
