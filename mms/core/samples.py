"""Makes up a request that fits a signature."""

import json
import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mms.core.signature import DEFAULT_SIGNATURE, Signature

_MAX_VALUES = 5_000_000
_MAX_LITERAL = 400
_FILLERS: dict[str, object] = {
    "string": "text",
    "bool": True,
    **dict.fromkeys(("float32", "float64", "float16", "bfloat16"), 1.0),
    # Zero is in range for any index or embedding.
    **{f"{sign}int{bits}": 0 for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Sample:
    signature: str
    body: str
    expression: str  # This Python makes the same request, and stays short for a large tensor.
    guessed: bool  # The signature leaves open what strings hold, or sizes other than the batch's.

    def curl(self, url: str, *headers: str) -> str:
        """A shell command that sends it."""
        flags = "".join(f" -H {shlex.quote(each)}" for each in ("Content-Type: application/json", *headers))
        if len(self.body) <= _MAX_LITERAL:
            return f"curl {url}{flags} -d {shlex.quote(self.body)}"
        program = f"import json; print(json.dumps({self.expression}))"
        return f"python3 -c {shlex.quote(program)} | curl {url}{flags} -d @-"


def sample_request(signature: Signature) -> Sample | None:
    """None if JSON cannot reasonably hold the inputs."""
    name, inputs = signature.name, signature.inputs
    if not inputs or any(spec.dtype not in _FILLERS for spec in inputs.values()):
        return None
    shapes = {key: (-1,) if spec.shape is None else spec.shape for key, spec in inputs.items()}
    if sum(math.prod(max(abs(size), 1) for size in shape) for shape in shapes.values()) > _MAX_VALUES:
        return None
    specs = [*inputs.values(), *signature.outputs.values()]
    by_row = all(spec.shape is None or spec.shape[:1] == (-1,) for spec in specs)

    tensors = {key: _fill(inputs[key].dtype, shape[by_row:]) for key, shape in shapes.items()}
    value, text = next(iter(tensors.values())) if len(tensors) == 1 else _join(tensors)
    fields = {} if name == DEFAULT_SIGNATURE else {"signature_name": (name, json.dumps(name))}
    request, expression = _join(
        fields | ({"instances": ([value], f"[{text}]")} if by_row else {"inputs": (value, text)})
    )
    guessed = any(
        spec.dtype == "string" or spec.shape is None or -1 in spec.shape[1:] for spec in inputs.values()
    )
    return Sample(name, json.dumps(request), expression, guessed)


def _fill(dtype: str, shape: tuple[int, ...]) -> tuple[Any, str]:
    """A value of this shape, and the Python expression for it."""
    value: Any = _FILLERS[dtype]
    text = json.dumps(value) if dtype == "string" else repr(value)
    for size in map(abs, reversed(shape)):
        value, text = [value] * size, f"[{text}] * {size}"
    return value, text


def _join(fields: Mapping[str, tuple[Any, str]]) -> tuple[Any, str]:
    text = ", ".join(f"{json.dumps(key)}: {text}" for key, (_, text) in fields.items())
    return {key: value for key, (value, _) in fields.items()}, f"{{{text}}}"
