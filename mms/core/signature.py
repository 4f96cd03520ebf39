"""What a model takes and gives."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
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


TABLE_INPUT = "inputs"  # This is the name of the one matrix in a table's signature.
MISSING_TEXT = b"\0"  # In a table, this tells a missing value from a text that is empty.


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    defaults: Tensors = field(default_factory=dict)  # These stand in for inputs that a call leaves out.
    omissible: frozenset[str] = frozenset()  # The model has a default for these of its `inputs`.
    optional: dict[str, TensorSpec] = field(default_factory=dict)  # It takes these besides its `inputs`.
    # A model of tables has these, or () if it knows no names. Its inputs are the columns or a matrix.
    columns: tuple[str, ...] | None = None
    fitted_columns: tuple[str, ...] = ()  # A row may also have these, of which `columns` are those in use.
    # In CSV, these words stand for a missing value in each column of text.
    missing_words: Mapping[str, frozenset[str]] = field(default_factory=dict)
    is_for_invoke: bool = False  # JSON is read for it by the values, and not by TF Serving's rules.

    @property
    def matrix_columns(self) -> str:
        """The names of a table's columns, if the inputs do not show them."""
        return ", ".join(self.columns) if self.columns and TABLE_INPUT in self.inputs else ""

    def for_invoke(self) -> "Signature":
        """The signature as the invoke routes see it, whose `inputs` are those that a call must have."""
        omissible = self.omissible if self.inputs.keys() - self.omissible else ()
        return replace(
            self,
            inputs={name: spec for name, spec in self.inputs.items() if name not in omissible},
            optional=self.optional | {name: self.inputs[name] for name in omissible},
            is_for_invoke=True,
        )

    def ignores(self, others: Collection[str]) -> bool:
        """Whether a call may name these besides the inputs. None may pass for a misspelt optional input."""
        likeness = (_resembles(each[:80], tuple(self.optional)) for each in others)
        return not others or (self.is_for_invoke and not (self.optional and any(likeness)))

    def including(self, names: Iterable[str]) -> "Signature":
        """The same, but it requires the optional inputs that are among these names."""
        if not self.optional or not (given := self.optional.keys() & names):
            return self
        inputs = dict(sorted((self.inputs | {name: self.optional[name] for name in given}).items()))
        return replace(
            self, inputs=inputs, optional={k: v for k, v in self.optional.items() if k not in given}
        )


@lru_cache(1024)  # Each record of a request repeats its keys.
def _resembles(name: str, known: tuple[str, ...]) -> bool:
    return bool(get_close_matches(name.lower(), [each.lower() for each in known]))


class Batch(NamedTuple):
    """The inputs or the outputs of one call, with the form in which JSON lists them."""

    tensors: Tensors
    by_rows: bool | None = None  # This is `instances`, as against `inputs`. None is for what came as arrays.


def find_signature(signatures: Mapping[str, Signature], name: str) -> Signature:
    if name not in signatures:
        raise InvalidArgument(f'Serving signature name: "{name}" not found in signature def')
    return signatures[name]


def callable_names(signatures: Iterable[str]) -> list[str]:
    """Those that a user can call, with the default one first."""
    names = (name for name in signatures if not name.startswith("__saved_model"))
    return sorted(names, key=lambda name: (name != DEFAULT_SIGNATURE, name))


def to_builtins(signatures: Mapping[str, Signature]) -> dict[str, Any]:
    """The callable signatures, in a form that a frame can carry."""
    sides = {name: (signatures[name].inputs, signatures[name].outputs) for name in callable_names(signatures)}
    return {
        name: [
            *({key: astuple(spec) for key, spec in side.items()} for side in both),
            signatures[name].columns,
        ]
        for name, both in sides.items()
    }


def from_builtins(data: Mapping[str, Any]) -> list[Signature]:
    def specs(side: Mapping[str, Any]) -> dict[str, TensorSpec]:
        return {
            key: TensorSpec(dtype, None if shape is None else tuple(shape))
            for key, (dtype, shape) in side.items()
        }

    return [
        Signature(name, specs(inputs), specs(outputs), columns=None if columns is None else tuple(columns))
        for name, (inputs, outputs, columns) in data.items()
    ]
