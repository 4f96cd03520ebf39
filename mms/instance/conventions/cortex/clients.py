"""The objects that a predictor's constructor can ask for."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mms.core.errors import Error
from mms.instance import metrics
from mms.instance.conventions.cortex.methods import Method
from mms.instance.conventions.cortex.models import ModelStore
from mms.ipc.plan import InstanceSpec
from mms.tensors.runtime import Runtime

_Tags = Mapping[str, object] | None


class MetricsClient:
    def increment(self, metric: str, value: float = 1, tags: _Tags = None) -> None:
        metrics.emit("counter", metric, value, tags or {})

    def gauge(self, metric: str, value: float, tags: _Tags = None) -> None:
        metrics.emit("gauge", metric, value, tags or {})

    def histogram(self, metric: str, value: float, tags: _Tags = None) -> None:
        metrics.emit("histogram", metric, value, tags or {})


class ModelClient:
    """`python_client`, and the base of the other two."""

    def __init__(self, spec: InstanceSpec, load: Callable[[str, Path], Any]) -> None:
        folder = spec.paths.instance(spec.id) / "models"
        self._store = ModelStore(spec.plan.options["models"], folder, load)

    @property
    def metadata(self) -> dict[str, dict[str, list[str]]]:
        return {
            name: {"versions": list(map(str, each))} for name, each in self._store.catalogue.versions.items()
        }

    def get_model(self, model_name: str | None = None, model_version: str | int = "latest") -> Any:
        return self._store.get(model_name, model_version)

    def follow_source(self) -> None:
        self._store.follow()


def open_client(spec: InstanceSpec, runtime: Runtime, load_model: Method | None) -> ModelClient:
    options = spec.plan.options
    if options["type"] == "python":
        if not load_model:
            raise Error(f"{options['class']} needs a method load_model(model_path), because it has models")
        client = ModelClient(spec, lambda _, path: load_model({"model_path": str(path)}))
    else:
        from mms.instance.conventions.cortex import tensor_clients  # only these need NumPy

        if options["type"] == "onnx":
            client = tensor_clients.OnnxClient(spec)
        else:
            client = tensor_clients.TensorFlowClient(spec, runtime)
        if not options["models"]["cache_size"]:  # so that a broken model fails the load
            for name in client.metadata:
                client.get_model(name)
    if not spec.plan.engine_command:  # a child engine's versions are fixed
        client.follow_source()
    return client
