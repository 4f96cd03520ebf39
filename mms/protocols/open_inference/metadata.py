"""What a model takes and gives on this protocol. A Triton configuration overrides its signature."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import orjson

from mms.core.errors import InvalidArgument
from mms.core.signature import DEFAULT_SIGNATURE, Signature, TensorSpec
from mms.ipc.messages import Request, Response
from mms.protocols.open_inference.datatypes import DATATYPES
from mms.tensors.model_set import ModelSet, Servable

_POSITION = re.compile(r".*__([0-9]{1,3})")
ANY_BATCH = 2**16  # This is the `max_batch_size` of a model that takes rows and sets no limit.


def answer(request: Request, models: ModelSet) -> Response:
    """`request.path` is the model's name. The reply has the fields of Triton's configuration."""
    require_followable(models)
    servable = find(models, request.path, request.version)
    return Response(
        orjson.dumps(config(models, servable, servable.invoke_signature(models.default_signature)))
    )


def require_followable(models: ModelSet) -> None:
    """Raises InvalidArgument if the model's Triton configuration asks for what mms cannot do."""
    if refusal := models.config.get("refusal"):
        raise InvalidArgument(refusal)


def find(models: ModelSet, name: str, version: int | None) -> Servable:
    return models.get(name if name in models.versions else models.default, version)


def own_name(name: str, known: Collection[str], declared: Sequence[dict[str, Any]]) -> str:
    """Triton names TorchScript's tensors by a suffix such as `__0`, or by their order in its config."""
    if name in known:
        return name
    names = [each["name"] for each in declared]
    if match := _POSITION.fullmatch(name):
        place = int(match[1])
    else:
        is_ordered = name in names and len(names) == len(known) and not set(names).intersection(known)
        place = names.index(name) if is_ordered else len(known)
    return name if place >= len(known) else list(known)[place]


def methods_of(servable: Servable) -> list[str]:
    """A table model's outputs are named after its methods, as MLServer names them."""
    default = servable.signatures.get(DEFAULT_SIGNATURE)
    names = [each for each in servable.signatures if each != DEFAULT_SIGNATURE]
    return names if default and default.columns is not None and "predict" in names else []


def config(models: ModelSet, servable: Servable, signature: Signature) -> dict[str, Any]:
    declared, outputs = models.config, signature.outputs
    if methods := methods_of(servable):
        last = {each: [*servable.signatures[each].outputs.values()][-1] for each in methods}
        outputs = {name: TensorSpec(spec.dtype, spec.shape or (-1, -1)) for name, spec in last.items()}
    inputs = signature.inputs | signature.optional
    limit = declared.get("max_batch_size", 0)
    shapes = [each.shape or () for each in (*inputs.values(), *outputs.values())]
    if not (limit or declared.get("input")) and all(len(each) > 1 and each[0] < 0 for each in shapes):
        limit = ANY_BATCH
    optional = {name: {"optional": True} for name in signature.optional}
    found = {
        "input": [_tensor(name, spec, limit) | optional.get(name, {}) for name, spec in inputs.items()],
        "output": [_tensor(name, spec, limit) for name, spec in outputs.items()],
    }
    shown = {
        key: value for key, value in declared.items() if value != [] and key not in ("labels", "refusal")
    }
    return found | shown | {"max_batch_size": limit}


def _tensor(name: str, spec: TensorSpec, limit: int) -> dict[str, Any]:
    datatype = DATATYPES.get(spec.dtype, "INVALID").replace("BYTES", "STRING")
    dims = [-1] if spec.shape is None else spec.shape[1:] if limit else spec.shape
    return {"name": name, "data_type": f"TYPE_{datatype}", "dims": dims}
