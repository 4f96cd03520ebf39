"""Inputs that are declared as `[n, 1]`, and come as a vector, because a record has a scalar for each.

Many graphs take the vector, and callers rely on the form of that reply. Others refuse it, or broadcast it
along each row where the number of rows equals a width.
"""

from collections.abc import Callable

from mms.core.errors import BadRequest, InvalidArgument
from mms.core.signature import Signature, Tensor, Tensors


def as_columns(inputs: Tensors, signature: Signature) -> Tensors:
    """Those inputs, in their declared shape."""
    declared = (name for name, spec in signature.inputs.items() if spec.shape == (-1, 1))
    return {name: inputs[name][:, None] for name in declared if name in inputs and inputs[name].ndim == 1}


def corrected(
    inputs: Tensors, outputs: Tensors, signature: Signature, run: Callable[[Tensors], Tensors]
) -> Tensors | None:
    """The outputs for the declared shapes, if those for the vectors do not belong to the rows."""
    if not (columns := as_columns(inputs, signature)):
        return None
    declared, rows = inputs | columns, len(next(iter(columns.values())))
    if not _may_have_broadcast(rows, inputs, outputs, signature):
        return None
    try:
        exact = run(declared)
        changed = {name: each for name, each in exact.items() if not _is_same(outputs[name], each, rows)}
        if not changed:
            return None
        # One row has nothing to broadcast, so it shows the shape of a row's answer.
        lone = run({name: each[:1] if each.shape[:1] == (rows,) else each for name, each in declared.items()})
    except (BadRequest, InvalidArgument):  # Some graphs take only the vector, whatever they declare.
        return None
    is_by_rows = all(each.shape == (rows, *lone[name].shape[1:]) for name, each in changed.items())
    return outputs | changed if is_by_rows else None


def _may_have_broadcast(rows: int, inputs: Tensors, outputs: Tensors, signature: Signature) -> bool:
    if rows == 1:
        return any(each.shape[:1] != (1,) for each in outputs.values())
    declared = (signature.outputs[name].shape or () for name in outputs if name in signature.outputs)
    given = [each.shape for each in inputs.values() if each.ndim > 1]
    shapes = (*given, *declared, *(each.shape for each in outputs.values()))
    return any(each[1:] and each[-1] == rows for each in shapes) or any(each[-1] == 1 for each in given)


def _is_same(given: Tensor, exact: Tensor, rows: int) -> bool:
    """Axes of size 1 do not count, and neither does rounding."""
    import numpy as np

    if given.size != exact.size or given.shape[:1] not in ((), (rows,), exact.shape[:1]):
        return False
    if given.dtype.kind != "f":
        return np.array_equal(given.ravel(), exact.ravel())
    return np.allclose(given.ravel(), exact.ravel(), rtol=1e-4, atol=1e-6, equal_nan=True)
