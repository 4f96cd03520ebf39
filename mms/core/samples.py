"""Makes up a request that fits a model, from TF Serving's metadata reply."""

import json
import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_DEFAULT_SIGNATURE = "serving_default"
_MAX_VALUES = 5_000_000
_MAX_LITERAL = 400
_FILLERS: dict[str, object] = {
    "string": "text",
    "bool": True,
    **dict.fromkeys(("float", "double", "half", "bfloat16"), 1.0),
    # Zero is in range for any index or embedding.
    **{f"{sign}int{bits}": 0 for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    dtype: str  # TensorFlow's name, in lower case
    shape: tuple[int, ...] | None  # -1 is a free dimension; None is an unknown rank

    def __str__(self) -> str:
        return f"{self.dtype} {'of any shape' if self.shape is None else list(self.shape)}"


@dataclass(frozen=True)
class Interface:
    inputs: dict[str, Port]
    outputs: dict[str, Port]


@dataclass(frozen=True)
class Sample:
    signature: str
    body: str
    expression: str  # Python for the same request, which stays short for a large tensor
    guessed: bool  # the signature leaves open what strings hold, or sizes other than the batch's

    def curl(self, url: str, *headers: str) -> str:
        """A shell command that sends it."""
        flags = "".join(f" -H {shlex.quote(each)}" for each in ("Content-Type: application/json", *headers))
        if len(self.body) <= _MAX_LITERAL:
            return f"curl {url}{flags} -d {shlex.quote(self.body)}"
        program = f"import json; print(json.dumps({self.expression}))"
        return f"python3 -c {shlex.quote(program)} | curl {url}{flags} -d @-"


def signatures_of(metadata: Mapping[str, Any]) -> dict[str, Interface]:
    """The signatures that can be called, the default one first."""
    found = metadata["metadata"]["signature_def"].get("signature_def", {})
    return {
        name: Interface(_ports(found[name].get("inputs", {})), _ports(found[name].get("outputs", {})))
        for name in sorted(found, key=lambda name: (name != _DEFAULT_SIGNATURE, name))
        if not name.startswith("__saved_model")
    }


def sample_request(metadata: Mapping[str, Any]) -> Sample | None:
    """For the default signature, or else the first. None if JSON cannot reasonably hold its inputs."""
    name, interface = next(iter(signatures_of(metadata).items()), ("", Interface({}, {})))
    inputs = interface.inputs
    if not inputs or any(port.dtype not in _FILLERS for port in inputs.values()):
        return None
    shapes = {key: (-1,) if port.shape is None else port.shape for key, port in inputs.items()}
    if sum(math.prod(max(abs(size), 1) for size in shape) for shape in shapes.values()) > _MAX_VALUES:
        return None
    ports = [*inputs.values(), *interface.outputs.values()]
    by_row = all(port.shape is None or port.shape[:1] == (-1,) for port in ports)

    tensors = {key: _fill(inputs[key].dtype, shape[by_row:]) for key, shape in shapes.items()}
    value, text = next(iter(tensors.values())) if len(tensors) == 1 else _join(tensors)
    fields = {} if name == _DEFAULT_SIGNATURE else {"signature_name": (name, json.dumps(name))}
    request, expression = _join(
        fields | ({"instances": ([value], f"[{text}]")} if by_row else {"inputs": (value, text)})
    )
    guessed = any(
        port.dtype == "string" or port.shape is None or -1 in port.shape[1:] for port in inputs.values()
    )
    return Sample(name, json.dumps(request), expression, guessed)


def _ports(tensors: Mapping[str, Any]) -> dict[str, Port]:
    ports = {}
    for name, tensor in sorted(tensors.items()):
        shape = tensor.get("tensor_shape", {"unknown_rank": True})
        sizes = tuple(int(each.get("size", 0)) for each in shape.get("dim", ()))
        dtype = str(tensor.get("dtype", "DT_INVALID")).removeprefix("DT_").lower()
        ports[name] = Port(dtype, None if shape.get("unknown_rank") else sizes)
    return ports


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
