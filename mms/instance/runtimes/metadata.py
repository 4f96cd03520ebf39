"""Signatures to and from TF Serving's metadata reply, without protobuf."""

from typing import Any

import orjson

from mms.core.signature import Signature, TensorSpec

_NUMPY_NAMES = {"half": "float16", "float": "float32", "double": "float64"}
_TENSORFLOW_NAMES = {ours: theirs for theirs, ours in _NUMPY_NAMES.items()}


def read_signatures(reply: bytes) -> dict[str, Signature]:
    definitions = orjson.loads(reply)["metadata"]["signature_def"]["signature_def"]
    return {
        name: Signature(name, _specs(definition.get("inputs", {})), _specs(definition.get("outputs", {})))
        for name, definition in definitions.items()
    }


def write_signatures(model: str, version: int, signatures: dict[str, Signature]) -> bytes:
    definitions = {
        name: {
            "inputs": _infos(signature.inputs),
            "outputs": _infos(signature.outputs),
            "method_name": "tensorflow/serving/predict",
            "defaults": {},
        }
        for name, signature in signatures.items()
    }
    spec = {"name": model, "signature_name": "", "version": str(version)}
    return orjson.dumps({"model_spec": spec, "metadata": {"signature_def": {"signature_def": definitions}}})


def _infos(specs: dict[str, TensorSpec]) -> dict[str, Any]:
    return {
        alias: {
            "dtype": f"DT_{_TENSORFLOW_NAMES.get(spec.dtype, spec.dtype).upper()}",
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
        specs[alias] = TensorSpec(_NUMPY_NAMES.get(dtype, dtype), sizes)
    return specs
