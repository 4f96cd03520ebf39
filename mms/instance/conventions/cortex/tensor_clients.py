"""`tensorflow_client` and `onnx_client`."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mms.core.errors import BadRequest, Error, StatusError
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensor, Tensors, TensorSpec
from mms.instance.conventions.cortex.clients import ModelClient
from mms.instance.runtimes.batch_limits import batch_policy
from mms.ipc.plan import InstanceSpec
from mms.loading import layout
from mms.tensors.model_set import ModelSet, Servable

_ONNX_TYPES = {"float": "float32", "double": "float64"}


class TensorFlowClient(ModelClient):
    """The instance has the versions that it started with, and any others are loaded here."""

    def __init__(self, spec: InstanceSpec, models: ModelSet) -> None:
        self._spec = spec
        self._unclaimed = {
            (name, path): models.get(name, number)
            for name, versions in spec.plan.servables.items()
            for number, path in versions.items()
        }
        super().__init__(spec, self._load)
        if self._unclaimed:  # They are claimed now, while the files are those that the instance read.
            for name, number in self._store.catalogue.listing:
                self.get_model(name, number)
            self._unclaimed.clear()

    def predict(
        self, model_input: object, model_name: str | None = None, model_version: str | int = "latest"
    ) -> dict[str, list[Any]]:
        signature, servable = self.get_model(model_name, model_version)
        given = model_input if isinstance(model_input, Mapping) else ()
        inputs = _fit(model_input, servable.invoke_signature(signature.name).including(given).inputs)
        outputs = servable.runner(signature.name)(inputs, None)
        return {name: _flat_list(tensor) for name, tensor in outputs.items()}

    def _load(self, name: str, folder: Path) -> tuple[Signature, Servable]:
        number, path = max(layout.saved_versions(folder, name).items())
        servable = self._unclaimed.get((name, path)) or self._from_files(name, number, path)
        return servable.signatures[self._choose(name, servable.signatures)], servable

    def _from_files(self, name: str, number: int, path: str) -> Servable:
        # Beside a child server, this process may be unable to import TensorFlow.
        from mms.instance.runtimes import tensorflow

        try:
            runtime = tensorflow.load(path, self._spec)
        except StatusError as error:
            # The request was fine, whatever code TensorFlow gives to a broken model.
            raise Error(f"model {name} failed to load: {error}") from None
        if fault := runtime.fault():
            raise Error(f"model {name} can never answer: {fault}")
        return Servable(name, number, runtime, batch_policy(self._spec))

    def _choose(self, name: str, signatures: Collection[str]) -> str:
        models = self._spec.plan.options.models
        key = models.signature_keys.get(name) or models.signature_key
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
    from mms.instance.runtimes.onnx import open_session  # ONNX Runtime is an extra.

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
