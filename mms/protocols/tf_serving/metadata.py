"""TF Serving's status and metadata replies, in their JSON form, which needs no protobuf."""

from typing import Any

from mms.core.signature import TENSORFLOW_DTYPES, Signature, TensorSpec
from mms.tensors.model_set import ModelSet, Servable
from mms.tensors.runtime import TfServingNative

FIELD = "signature_def"

_NUMPY_DTYPES = {theirs: ours for ours, theirs in TENSORFLOW_DTYPES.items()}


def status(models: ModelSet, name: str, version: int | None) -> dict[str, Any]:
    return {
        "model_version_status": [
            {
                "version": str(number),
                "state": each.state.name,
                "status": {"error_code": each.code.name, "error_message": each.cause},
            }
            for number, each in models.status(name, version).items()
        ]
    }


def describe(servable: Servable) -> dict[str, Any]:
    if isinstance(servable.runtime, TfServingNative):
        definitions = servable.runtime.signature_defs
    else:
        rest = {"method_name": "tensorflow/serving/predict", "defaults": {}}
        definitions = {
            name: {"inputs": _infos(each.inputs), "outputs": _infos(each.outputs), **rest}
            for name, each in servable.signatures.items()
        }
    spec = {"name": servable.name, "signature_name": "", "version": str(servable.version)}
    return {"model_spec": spec, "metadata": {FIELD: {FIELD: definitions}}}


def read_signatures(definitions: dict[str, Any]) -> dict[str, Signature]:
    return {
        name: Signature(
            name,
            _specs(each.get("inputs", {})),
            _specs(each.get("outputs", {})),
            omissible=frozenset(each.get("defaults", ())),
        )
        for name, each in definitions.items()
    }


def _infos(specs: dict[str, TensorSpec]) -> dict[str, Any]:
    return {
        alias: {
            "dtype": f"DT_{TENSORFLOW_DTYPES.get(spec.dtype, spec.dtype).upper()}",
            "tensor_shape": {
                "dim": [{"size": str(size), "name": ""} for size in spec.shape or ()],
                "unknown_rank": spec.shape is None,
            },
            "name": alias,
        }
        for alias, spec in specs.items()
    }


def _specs(tensors: dict[str, Any]) -> dict[str, TensorSpec]:
    specs = {}
    for alias, info in sorted(tensors.items()):
        dtype = info["dtype"].removeprefix("DT_").removesuffix("_REF").lower()
        shape = info.get("tensor_shape", {})
        sizes = None if shape.get("unknown_rank") else tuple(int(dim["size"]) for dim in shape.get("dim", ()))
        specs[alias] = TensorSpec(_NUMPY_DTYPES.get(dtype, dtype), sizes)
    return specs
