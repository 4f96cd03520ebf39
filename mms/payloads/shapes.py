"""Compare what was sent with what a signature declares."""

from collections.abc import Mapping, Sequence
from typing import Any

from mms.core.errors import BadRequest, Error
from mms.core.signature import Signature


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of nested lists, going by their first items."""
    shape = []
    while type(value) is list:
        shape.append(len(value))
        value = value[0] if value else None
    return tuple(shape)


def fits(shape: Sequence[int], declared: Sequence[int] | None) -> bool:
    if declared is None:
        return True
    return len(shape) == len(declared) and all(
        wanted in (-1, size) for size, wanted in zip(shape, declared, strict=True)
    )


def mismatch(shapes: Mapping[str, tuple[int, ...]], signature: Signature) -> str | None:
    for name, spec in signature.inputs.items():
        if name in shapes and not fits(shapes[name], spec.shape):
            return (
                f"Input {name} expects the shape {list(spec.shape or ())} (-1 is any size), "
                f"but the payload has the shape {list(shapes[name])}."
            )
    return None


def explained(error: Error, shapes: Mapping[str, tuple[int, ...]], signature: Signature) -> Error:
    """A caller who did not write TF Serving's JSON cannot see the shape that its payload was given."""
    cause = mismatch(shapes, signature)
    return BadRequest(f"{cause} The model said: {error.message}") if cause else error
