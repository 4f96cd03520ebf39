"""Compare what was sent with what a signature declares."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from mms.core.errors import BadRequest, Error
from mms.core.signature import Signature, Tensors, TensorSpec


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


def check(inputs: Tensors, outputs: Tensors, signature: Signature) -> None:
    """Raises BadRequest if the model has answered a shape that it cannot have been meant for.

    A size that is only in doubt must show in an output, or else the model has merged values.
    """
    for name, tensor in inputs.items():
        spec = signature.inputs.get(name) or signature.optional[name]
        axes = _doubtful_axes(tensor.shape, spec.shape)
        if axes is None or (axes and not _is_plausible(tensor.shape, axes, spec, outputs, signature)):
            raise BadRequest(str(mismatch({name: tensor.shape}, signature.including([name]))))


def _is_plausible(
    shape: tuple[int, ...], axes: tuple[int, ...], spec: TensorSpec, outputs: Tensors, signature: Signature
) -> bool:
    kept = shape[: max(axes) + 1]
    if any(each.shape[: len(kept)] == kept for each in outputs.values()):
        return True
    if len(shape) == len(spec.shape or ()):
        return False
    # With another rank, the outputs must be as declared, apart from a lone instance's batch dimension.
    is_lone = len(shape) + 1 == len(spec.shape or ())
    return all(
        (declared := signature.outputs[name].shape) is None
        or any(
            fits(size, (-1, *declared[1:])[: len(declared)])
            for size in (each.shape, (1,) * is_lone + each.shape)
        )
        for name, each in outputs.items()
    )


@functools.lru_cache(1024)
def _doubtful_axes(shape: tuple[int, ...], declared: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """None is for a wrong shape. Exports often declare 1, or a number of rows, where any size will do."""
    if declared is None:
        return ()
    is_fixed = [size > 1 for size in declared[1:]]
    if len(shape) != len(declared):
        # The graph may take one instance without its batch dimension, or rows that are flat.
        has_right_rows = fits((1, *shape), (1, *declared[1:])) or math.prod(shape[1:]) == math.prod(
            declared[1:]
        )
        return tuple(range(len(shape))) if has_right_rows or not any(is_fixed) else None
    axes = tuple(axis for axis, size in enumerate(shape) if declared[axis] not in (-1, size))
    return None if any(axis and is_fixed[axis - 1] for axis in axes) else axes
