"""Runs varied rows alone and merged, to find out whether a model answers each row by itself."""

import random
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mms.core.errors import Error
from mms.core.signature import Tensor, Tensors
from mms.tensors import merging, trial_rows

_TIMEOUT_S = 60.0  # This is for each run.
_PASSING_STATUSES = (429, 502, 503, 504, 507)  # These say nothing about the model's arithmetic.
# Both are shares of a row's largest output. A batch's size chooses the kernels, and so the rounding, which
# is coarse in half precision and on GPUs. The values of the other rows should not change a bit.
_ROUNDING, _ROUNDING_BY_SIZE = 1e-4, 1e-2
_EXTREME = 1e3  # Larger inputs can blow rounding up to any size.


class MixesRows(Exception):
    """The message says why merged requests would not get their own answers. It quotes no request."""


class FailsMerged(MixesRows):
    """No answer was wrong, so this speaks only against rows of the shapes that were tried."""


@dataclass(frozen=True, slots=True)
class Clearance:
    """The batches that a trial speaks for."""

    rows: int
    extents: Mapping[str, tuple[float, float]]  # Each input has one, as `trial_rows.extent` gives it.
    row_shapes: Mapping[str, tuple[int, ...]]  # Each output has one.
    # A missing value was tried in these columns of each input, since one may be filled from other rows.
    gaps: Mapping[str, frozenset[int]]

    def holds(self, name: str, tensor: Tensor) -> bool:
        (low, high), (lowest, highest) = trial_rows.extent(tensor), self.extents[name]
        return lowest <= low and high <= highest and trial_rows.gaps(tensor).keys() <= self.gaps[name]


class Trial:
    def __init__(self, run: merging.Run, allowed_sizes: Sequence[int]) -> None:
        self._run, self._allowed_sizes = run, allowed_sizes

    def judge(self, examples: Sequence[Tensors], size: int, earlier: Clearance | None) -> Clearance | None:
        """Try the examples and rows like them, in batches of up to `size`. Raises MixesRows.

        Returns None if the model refused too many rows, or gave them all one answer.
        """
        rows = [*examples, *trial_rows.made_up(examples), *map(trial_rows.doubled, examples)]
        answers = {}
        for index, row in enumerate(rows):
            try:
                answers[index] = self._alone(row)
            except Exception:  # Made-up values may be invalid for the model.
                continue
            _require_rows(answers[index], 1)
        first = next(iter(answers.values()), {})
        if not (earlier and answers) and not any(_difference(each, first, 0) for each in answers.values()):
            return None
        try:
            for group in _groups(list(answers), size):
                self._compare([rows[index] for index in group], [answers[index] for index in group])
        except MixesRows:
            raise
        except Exception as error:
            if isinstance(error, MemoryError) or (
                isinstance(error, Error) and error.status in _PASSING_STATUSES
            ):
                return None
            raise FailsMerged("the model fails on merged rows that it answers one by one") from None
        # If a doubled example was refused, as an index may be, what lies between is either fine or refused.
        tried = [rows[index] for index in answers]
        tried += [trial_rows.doubled(row) for index, row in enumerate(examples) if index in answers]
        extents, gaps = {}, {}
        for name in tried[0]:
            ends = [end for row in tried for end in trial_rows.extent(row[name])]
            ends += earlier.extents[name] if earlier else ()
            extents[name] = min(ends), max(ends)
            found = frozenset(column for index in answers for column in trial_rows.gaps(rows[index][name]))
            gaps[name] = found | earlier.gaps[name] if earlier else found
        shapes = {name: tensor.shape[1:] for name, tensor in first.items()}
        return Clearance(max(size, earlier.rows if earlier else 0), extents, shapes, gaps)

    def _compare(self, rows: list[Tensors], answers: list[Tensors]) -> None:
        for place, (row, alone, merged) in enumerate(zip(rows, answers, self._together(rows), strict=True)):
            if not (name := _difference(alone, merged, _ROUNDING)):
                continue
            if _difference(alone, self._alone(row), _ROUNDING):
                raise MixesRows(f"output {name} differs between two runs of one row, so it may be random")
            among_copies = self._together([row] * len(rows))[place]
            if _difference(among_copies, merged, _ROUNDING):
                raise MixesRows(
                    f"a row's output {name} changes with the other rows of its batch, as it does under "
                    "dynamic quantisation, padding, or a sum, sort or normalisation across rows"
                )
            if not _is_extreme(row) and _difference(alone, among_copies, _ROUNDING_BY_SIZE):
                raise MixesRows(
                    f"a row's output {name} changes with the size of its batch, or its place in it"
                )

    def _alone(self, row: Tensors) -> Tensors:
        return merging.run_alone(self._run, row, time.monotonic() + _TIMEOUT_S, self._allowed_sizes)

    def _together(self, rows: list[Tensors]) -> list[Tensors]:
        size = merging.filled_size(len(rows), self._allowed_sizes)
        outputs = self._run(merging.merge(rows, size - len(rows)), time.monotonic() + _TIMEOUT_S)
        _require_rows(outputs, size)
        return merging.split(outputs, [1] * len(rows))


def _groups(indices: list[int], size: int) -> Iterable[list[int]]:
    """Every row is in a pair with its neighbour, and then in a full batch in another order."""
    for length, order in ((min(2, size), indices), (size, random.Random(0).sample(indices, len(indices)))):
        for start in range(0, len(order), length):
            yield [order[(start + offset) % len(order)] for offset in range(length)]


def _require_rows(outputs: Tensors, rows: int) -> None:
    for name, tensor in outputs.items():
        if tensor.shape[:1] != (rows,):
            raise MixesRows(f"output {name} does not have one row for each row of the input")


def _difference(one: Tensors, other: Tensors, tolerance: float) -> str | None:
    """The name of an output that differs by more than rounding."""
    return next((name for name in one if not _agree(one[name], other[name], tolerance)), None)


def _agree(one: Tensor, other: Tensor, tolerance: float) -> bool:
    if one.shape != other.shape or one.dtype.kind in "iubO":
        return np.array_equal(one, other)
    wide = np.complex128 if one.dtype.kind == "c" else np.float64
    one, other = one.astype(wide), other.astype(wide)
    scale = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, rtol=0, atol=tolerance * scale, equal_nan=True)


def _is_extreme(row: Tensors) -> bool:
    floats = (tensor for tensor in row.values() if tensor.dtype.kind not in "iubO")
    return any(abs(end) > _EXTREME for tensor in floats for end in trial_rows.extent(tensor))
