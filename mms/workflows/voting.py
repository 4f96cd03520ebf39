"""Combines the predictions of several models, row by row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from mms.core.errors import Error

Label = str | int | float
Weights = Mapping[tuple[str, Label], float]  # The keys are a member and a class.

UNTRIED_WEIGHT = 0.5


def rows_of(reply: object) -> list[Any]:
    match reply:
        case {"predictions": list(rows)} | {"outputs": list(rows)} | list(rows):
            return rows
    raise Error("the reply is neither a list nor has a list of `predictions`")


def label_of(row: Any) -> Label:
    """A row is a label, or a score for each class."""
    match row:
        case (str() | int() | float()) as label:
            return label
        case [only]:
            return label_of(only)
        case [_, *_] if all(isinstance(each, int | float) for each in row):
            return int(row.index(max(row)))
    raise Error(f"{row!r:.80} is neither a label nor a list of scores")


def vote(votes: Mapping[str, Label], weights: Weights) -> Label:
    """The class with the most weight: with no weights, the majority. The first member settles a tie."""
    totals: defaultdict[Label, float] = defaultdict(float)
    for member, label in votes.items():
        totals[label] += weights.get((member, label), UNTRIED_WEIGHT)
    return max(totals, key=totals.__getitem__)


def mean(predictions: Sequence[Any]) -> Any:
    """The mean of each element, through lists and objects of one shape."""
    first = predictions[0]
    if all(isinstance(each, int | float) for each in predictions):
        return fmean(predictions)
    if all(isinstance(each, list) and len(each) == len(first) for each in predictions):
        return [mean(column) for column in zip(*predictions, strict=True)]
    if all(isinstance(each, dict) and each.keys() == first.keys() for each in predictions):
        return {key: mean([each[key] for each in predictions]) for key in first}
    raise Error("the predictions have no mean, because they are not numbers of one shape")


def merge(replies: object) -> list[Any]:
    """The built-in `ensemble`: the majority of whole numbers and texts, and the mean of anything else."""
    if not isinstance(replies, list) or not replies:
        raise Error("it takes a list of replies, such as functionsApply gives")
    tables = [rows_of(each) for each in replies]
    if len(set(map(len, tables))) > 1:
        raise Error("the replies have different numbers of rows")
    rows = list(zip(*tables, strict=True))
    if all(isinstance(each, str | int) for row in rows for each in row):
        return [vote({str(index): each for index, each in enumerate(row)}, {}) for row in rows]
    return [mean(row) for row in rows]
