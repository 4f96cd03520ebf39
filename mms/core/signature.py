"""What a model takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from mms.core.errors import InvalidArgument

if TYPE_CHECKING:  # a model may pin a NumPy of its own, or never need one
    from numpy.typing import NDArray

# Strings are `bytes` in arrays of dtype object: NumPy's own string types drop trailing zero bytes.
Tensor: TypeAlias = "NDArray[Any]"
Tensors: TypeAlias = dict[str, "Tensor"]

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True, slots=True)
class TensorSpec:
    dtype: str  # "string", or a name in NumPy's style: "float32", "int64", "bool", "bfloat16"
    shape: tuple[int, ...] | None  # -1 is a free dimension; None is an unknown rank


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


def find_signature(signatures: Mapping[str, Signature], name: str) -> Signature:
    if name not in signatures:
        raise InvalidArgument(f'Serving signature name: "{name}" not found in signature def')
    return signatures[name]
