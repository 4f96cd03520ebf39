"""Rows that differ enough to show whether a model mixes them. A row is a call's inputs, of length 1."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mms.core.signature import MISSING_TEXT, Tensor, Tensors, TensorSpec

# Each pair gives the range of one row's values. Mild ones come first, since a trial stops at its first
# finding. The floats fit half precision, and the integers are small because one may be a count or a size.
_FLOATS = ((0, 1), (-1, 1), (0, 0), (-1, 0), (0, 1e-3), (1, 10), (-255, 255), (2e4, 3e4), (-3e4, -2e4))
_INTEGERS = ((0, 1), (1, 1), (0, 0), (0, 3), (2, 9), (0, 1), (-9, -1), (10, 99), (200, 255))
_TEXTS = ("a", "1", "", "good", "2.5", "two words", "b,c,d", "Très bien!", "this is not bad at all. " * 8)
_FREE_SIZE = 8
_MAX_VALUES = 5_000_000


def blank_row(specs: Mapping[str, TensorSpec]) -> Tensors | None:
    """A row that fits a signature, or None if the signature says too little."""
    row = {}
    for name, spec in specs.items():
        if not spec.shape or spec.dtype not in (*np.sctypeDict, "string"):
            return None
        shape = (1, *(_FREE_SIZE if size < 0 else size for size in spec.shape[1:]))
        if math.prod(shape) > _MAX_VALUES:
            return None
        row[name] = np.full(shape, b"", object) if spec.dtype == "string" else np.zeros(shape, spec.dtype)
    return row


def made_up(examples: Sequence[Tensors]) -> Iterator[Tensors]:
    """Rows with the examples' types and shapes, and other values."""
    rng = np.random.default_rng(0)
    for step, example in zip(range(len(_FLOATS)), itertools.cycle(examples)):
        yield {name: _values(tensor, step, rng) for name, tensor in example.items()}
    if any(tensor.dtype.kind == "f" for tensor in examples[0].values()):
        for count in (1, None):
            yield {name: _with_nan(_values(tensor, 0, rng), count) for name, tensor in examples[0].items()}


def doubled(row: Tensors) -> Tensors:
    """Numbers twice as large, as far as their type allows, and strings twice as long."""
    with np.errstate(over="ignore"):
        return {name: _doubled(tensor) for name, tensor in row.items()}


def magnitudes(tensor: Tensor) -> Tensor:
    """Plain numbers by which values can be ordered. For strings, these are their lengths."""
    if tensor.dtype.hasobject:
        return np.fromiter(map(len, tensor.flat), int, tensor.size).reshape(tensor.shape)
    return tensor if tensor.dtype.kind in "fiub" else tensor.real.astype(np.float64)


def extent(tensor: Tensor) -> tuple[float, float]:
    """The lowest and the highest magnitude. The range always holds 0, and takes no notice of NaN."""
    values = magnitudes(tensor)
    return float(np.fmin.reduce(values, None, initial=0)), float(np.fmax.reduce(values, None, initial=0))


def gaps(tensor: Tensor) -> dict[int, int]:
    """Each column with a missing value leads to its first such row. Only a matrix of floats has several."""
    if tensor.dtype.hasobject:
        is_missing = np.fromiter((each in (b"", MISSING_TEXT) for each in tensor.flat), bool, tensor.size)
    elif tensor.dtype.kind == "f":
        is_missing = np.isnan(tensor)
    else:
        return {}
    if not is_missing.any():
        return {}
    by_column = (
        is_missing if is_missing.ndim == 2 else is_missing.reshape(len(tensor), -1).any(1, keepdims=True)
    )
    columns = np.flatnonzero(by_column.any(0))
    return dict(zip(columns.tolist(), by_column.argmax(0)[columns].tolist(), strict=True))


def _values(like: Tensor, step: int, rng: np.random.Generator) -> Tensor:
    if like.dtype.hasobject:
        texts = (_TEXTS[(step + index) % len(_TEXTS)].encode() for index in range(like.size))
        return np.fromiter(texts, object, like.size).reshape(like.shape)
    if like.dtype.kind in "iub":
        return rng.integers(*_INTEGERS[step], like.shape, endpoint=True).astype(like.dtype)
    low, high = _FLOATS[step]
    return rng.uniform(low, high, like.shape).astype(like.dtype)


def _with_nan(tensor: Tensor, count: int | None) -> Tensor:
    if tensor.dtype.kind == "f":
        tensor.flat[:count] = np.nan
    return tensor


def _doubled(tensor: Tensor) -> Tensor:
    twice: Tensor = tensor + tensor
    if tensor.dtype.kind in "iu":
        limits = np.iinfo(tensor.dtype)
        twice[tensor > limits.max // 2], twice[tensor < limits.min // 2] = limits.max, limits.min
    return twice
