"""What a model takes and gives."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from mms.core.errors import InvalidArgument

if TYPE_CHECKING:  # A model may pin a NumPy of its own, or never need one.
    from numpy.typing import NDArray

# Strings are `bytes` in arrays of dtype object: NumPy's own string types drop trailing zero bytes.
Tensor: TypeAlias = "NDArray[Any]"
Tensors: TypeAlias = dict[str, "Tensor"]

DEFAULT_SIGNATURE = "serving_default"
TENSORFLOW_DTYPES = {"float16": "half", "float32": "float", "float64": "double"}  # Others keep their names.


@dataclass(frozen=True, slots=True)
class TensorSpec:
    dtype: str  # This is "string", or a name in NumPy's style such as "float32", "bool" or "bfloat16".
    shape: tuple[int, ...] | None  # A free dimension is -1, and an unknown rank is None.

    def __str__(self) -> str:
        dtype = TENSORFLOW_DTYPES.get(self.dtype, self.dtype)
        return f"{dtype} {'of any shape' if self.shape is None else list(self.shape)}"


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    defaults: Tensors = field(default_factory=dict)  # These stand in for inputs that a call leaves out.


class Batch(NamedTuple):
    """The inputs or the outputs of one call, with the form in which JSON lists them."""

    tensors: Tensors
    by_rows: bool | None = None  # This is `instances`, as against `inputs`. None is for what came as arrays.


def find_signature(signatures: Mapping[str, Signature], name: str) -> Signature:
    if name not in signatures:
        raise InvalidArgument(f'Serving signature name: "{name}" not found in signature def')
    return signatures[name]


def to_builtins(signatures: Mapping[str, Signature]) -> dict[str, Any]:
    """The signatures that a user can call, with the default one first, in a form that a frame can carry."""
    return {
        name: [{key: astuple(spec) for key, spec in side.items()} for side in (each.inputs, each.outputs)]
        for name, each in sorted(signatures.items(), key=lambda item: (item[0] != DEFAULT_SIGNATURE, item[0]))
        if not name.startswith("__saved_model")
    }


def from_builtins(data: Mapping[str, Any]) -> list[Signature]:
    def specs(side: Mapping[str, Any]) -> dict[str, TensorSpec]:
        return {
            key: TensorSpec(dtype, None if shape is None else tuple(shape))
            for key, (dtype, shape) in side.items()
        }

    return [Signature(name, specs(inputs), specs(outputs)) for name, (inputs, outputs) in data.items()]
