"""Joins the rows of several calls into one, and hands each call its rows of the result."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from mms.core.signature import Tensor, Tensors

Run: TypeAlias = Callable[[Tensors, float | None], Tensors]


def count_rows(tensors: Tensors) -> int:
    """The first dimension that all the tensors share, or else 0."""
    lengths = {len(tensor) if tensor.ndim else 0 for tensor in tensors.values()}
    return lengths.pop() if len(lengths) == 1 else 0


def filled_size(rows: int, allowed_sizes: Sequence[int]) -> int:
    return min((size for size in allowed_sizes if size >= rows), default=rows)


def merge(parts: Sequence[Tensors], filler_rows: int) -> Tensors:
    """Rows that are narrower than others are padded with zeros."""
    return {name: _concatenate([part[name] for part in parts], filler_rows) for name in parts[0]}


def split(outputs: Tensors, rows: Sequence[int]) -> list[Tensors]:
    return [
        {name: tensor[start:end] for name, tensor in outputs.items()}
        for start, end in itertools.pairwise(itertools.accumulate(rows, initial=0))
    ]


def run_alone(run: Run, inputs: Tensors, deadline: float | None, allowed_sizes: Sequence[int]) -> Tensors:
    """Filler can change an answer, so only a model that refuses the rows as they are gets any."""
    try:
        return run(inputs, deadline)
    except Exception:
        rows = count_rows(inputs)
        if rows and (size := filled_size(rows, allowed_sizes)) > rows:
            outputs = run(merge([inputs], size - rows), deadline)
            if count_rows(outputs) == size:
                return split(outputs, [rows])[0]
        raise


def _concatenate(parts: list[Tensor], filler_rows: int) -> Tensor:
    if len({part.shape[1:] for part in parts}) > 1:
        widest = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts), strict=True)]
        parts = [_pad(part, widest) for part in parts]
    # A real row is valid input for the model, which a row of zeros may not be.
    return np.concatenate(parts + [parts[0][:1]] * filler_rows)


def _pad(part: Tensor, row_shape: list[int]) -> Tensor:
    padded = np.full((len(part), *row_shape), b"" if part.dtype == object else 0, part.dtype)
    padded[tuple(map(slice, part.shape))] = part
    return padded
