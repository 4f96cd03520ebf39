"""`tensorflow_client` and `onnx_client`."""

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mms.core.errors import BadRequest, Error
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensor, Tensors, TensorSpec
from mms.core.tfs_routes import Route
from mms.instance import gpu
from mms.instance.conventions.cortex.clients import ModelClient
from mms.instance.runtimes.batch_limits import batch_policy
from mms.ipc.plan import InstanceSpec
from mms.loading import layout
from mms.tensors.runtime import Runtime

_ONNX_TYPES = {"float": "float32", "double": "float64"}


class _SavedModel(NamedTuple):
    signature: Signature
    run: Callable[[str, Tensors], Tensors]


class TensorFlowClient(ModelClient):
    """The runtime serves the versions that it started with, and any others are loaded here."""

    def __init__(self, spec: InstanceSpec, runtime: Runtime) -> None:
        self._spec, self._runtime = spec, runtime
        self._unclaimed = {
            (name, path): Route(name, number)
            for name, versions in spec.plan.servables.items()
            for number, path in versions.items()
        }
        super().__init__(spec, self._load)
        if self._unclaimed:  # now, while the files are those that the runtime read
            for name, number in self._store.catalogue.listing:
                self.get_model(name, number)
            self._unclaimed.clear()

    def predict(
        self, model_input: object, model_name: str | None = None, model_version: str | int = "latest"
    ) -> dict[str, list[Any]]:
        signature, run = self.get_model(model_name, model_version)
        outputs = run(signature.name, _fit(model_input, signature.inputs))
        return {name: _flat_list(tensor) for name, tensor in outputs.items()}

    def _load(self, name: str, folder: Path) -> _SavedModel:
        if not (servables := layout.survey(folder, name, single_model=False).servables):
            raise layout.nothing_found(folder, name, str(folder))
        number, path = max(servables[name].items())
        if route := self._unclaimed.get((name, path)):
            return self._from_runtime(route)
        return self._from_files(name, number, path)

    def _from_runtime(self, route: Route) -> _SavedModel:
        runtime = self._runtime
        reply = json.loads(runtime.rest(Route(route.name, route.version, verb="metadata"), b"", None))
        chosen = self._choose(route.name, reply["metadata"]["signature_def"]["signature_def"])
        return _SavedModel(
            runtime.signature(route, chosen), lambda key, inputs: runtime.predict(route, key, inputs, None)
        )

    def _from_files(self, name: str, number: int, path: str) -> _SavedModel:
        # Imported here: beside a child engine, this process may be unable to load TensorFlow.
        from mms.engine.options import Options
        from mms.engine.servable import Servable
        from mms.engine.warmup import warm_up

        settings = self._spec.plan.settings
        options = Options(
            intra_op_threads=settings.intra_op_threads,
            inter_op_threads=settings.inter_op_threads,
            gpu_memory_fraction=settings.gpu_memory_fraction,
            batching=batch_policy(settings),
        )
        try:
            servable = Servable(name, number, path, options)
            warm_up(servable, path, options)
        except Error as error:  # the request was fine, whatever code TensorFlow gives to a broken model
            raise Error(f"model {name} failed to load: {error}") from None
        if not servable.session.has_gpu():
            gpu.fall_back_to_cpu(
                self._spec.device, "TensorFlow does not see it; install tensorflow[and-cuda]"
            )
        return _SavedModel(servable.signatures[self._choose(name, servable.signatures)], servable.run)

    def _choose(self, name: str, signatures: Collection[str]) -> str:
        models = self._spec.plan.options["models"]
        key = models["signature_keys"].get(name) or models["signature_key"]
        keys = sorted(each for each in signatures if each[:2] != "__")
        wanted = [key] if key else keys if len(keys) == 1 else ["predict", DEFAULT_SIGNATURE]
        if not (chosen := next((each for each in wanted if each in keys), None)):
            raise Error(f"signature_key must be one of {', '.join(keys)} for model {name}")
        return chosen


class OnnxClient(ModelClient):
    def __init__(self, spec: InstanceSpec) -> None:
        super().__init__(spec, lambda _, path: _load_onnx(spec, path))

    def predict(
        self, model_input: object, model_name: str | None = None, model_version: str | int = "latest"
    ) -> list[Any]:
        model = self.get_model(model_name, model_version)
        specs = {
            name: TensorSpec(each["type"], tuple(size if type(size) is int else -1 for size in each["shape"]))
            for name, each in model["input_signatures"].items()
        }
        return list(model["session"].run(None, _fit(model_input, specs, text_as_bytes=False)))


def _load_onnx(spec: InstanceSpec, path: Path) -> dict[str, Any]:
    from mms.instance.runtimes.onnx import open_session  # onnxruntime is an extra

    files = [path] if path.is_file() else sorted(path.glob("*.onnx"))
    if len(files) != 1:
        raise Error(f"{path} must hold one .onnx file, but has {len(files)}")
    session = open_session(str(files[0]), spec)
    inputs, described = session.get_inputs(), {}
    for each in inputs:
        element = each.type.removeprefix("tensor(").removesuffix(")")
        described[each.name] = {"shape": each.shape, "type": _ONNX_TYPES.get(element, element)}
    return {"session": session, "signatures": inputs, "input_signatures": described}


def _fit(given: object, specs: Mapping[str, TensorSpec], text_as_bytes: bool = True) -> Tensors:
    """Cast and reshape a dict by input name, or the bare value of the only input."""
    values = given if isinstance(given, Mapping) else dict.fromkeys(specs if len(specs) == 1 else (), given)
    if missing := [name for name in specs if name not in values]:
        raise BadRequest(
            f"model_input must be a dict with {', '.join(specs)}, but lacks {', '.join(missing)}"
        )
    tensors = {}
    for name, spec in specs.items():
        try:
            tensors[name] = _to_tensor(values[name], spec, text_as_bytes)
        except (ValueError, TypeError, OverflowError) as error:
            raise BadRequest(
                f"The input {name} must be {spec.dtype} of shape {spec.shape}: {error}"
            ) from None
    return tensors


def _to_tensor(value: object, spec: TensorSpec, text_as_bytes: bool) -> Tensor:
    tensor = np.asarray(value, object if spec.dtype == "string" else spec.dtype)
    if spec.dtype == "string" and text_as_bytes:
        items = (each.encode() if isinstance(each, str) else bytes(memoryview(each)) for each in tensor.flat)
        tensor = np.fromiter(items, object, tensor.size).reshape(tensor.shape)
    # With several free dimensions, only the caller knows the shape.
    return tensor.reshape(spec.shape) if spec.shape and spec.shape.count(-1) <= 1 else tensor


def _flat_list(tensor: Tensor) -> list[Any]:
    values: list[Any] = tensor.ravel().tolist()
    return list(map(_text_if_possible, values)) if tensor.dtype == object else values


def _text_if_possible(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value
