"""Tables from any format, and their columns as the tensors of a signature."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mms.core.errors import InvalidArgument
from mms.core.signature import MISSING_TEXT, TABLE_INPUT, Signature, Tensor, Tensors, TensorSpec
from mms.tensors.json_parsing import preview

KEYS = ("instances", "inputs", "dataframe_split", "dataframe_records")
# pandas reads these as missing, so a model that was fitted on a CSV file has seldom seen them.
MISSING_WORDS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"})
_NUMBERS = {int, float, bool, type(None)}
_SEPARATORS = re.compile(r"[\s_]+")


@dataclass(frozen=True)
class Table:
    names: list[str] | None
    columns: Sequence[Sequence[Any]]  # None is a missing value.
    # If every value is text, this reads those of a column as numbers. It raises Error.
    read_numbers: Callable[[int], Sequence[Any]] | None = None


def signature_of(
    name: str, columns: Sequence[str], width: int, text: Collection[str], outputs: dict[str, TensorSpec]
) -> Signature:
    """A table of numbers is one matrix. With `text` among its columns, each column is an input."""
    inputs = {TABLE_INPUT: TensorSpec("float64", (-1, width))}
    if text:
        inputs = {each: TensorSpec("string" if each in text else "float64", (-1,)) for each in columns}
    return Signature(name, inputs, outputs, columns=tuple(columns))


def from_json(request: dict[str, Any]) -> Table:
    """The table in a request of TF Serving's or MLflow's."""
    if len(keys := [each for each in KEYS if each in request]) != 1:
        raise InvalidArgument(f"The request must have exactly one of the keys {', '.join(KEYS)}")
    value, names = _plain(request[keys[0]]), None
    if keys == ["dataframe_split"]:
        if type(value) is not dict or type(names := _plain(value.get("columns", []))) is not list:
            raise InvalidArgument("dataframe_split must be an object with data, and with columns as a list")
        value, names = _plain(value.get("data")), list(map(str, names)) or None
    elif type(value) is dict:
        columns = [each if type(each := _plain(column)) is list else [each] for column in value.values()]
        if len(lengths := set(map(len, columns))) != 1 or 0 in lengths:
            raise InvalidArgument("The columns must have the same length, and at least one row")
        return Table(list(value), columns)
    if type(value) is not list or not value:
        raise InvalidArgument(f"{keys[0]} must have a list of rows, but has {preview(value)}")
    return _from_records(value) if type(value[0]) is dict else _from_rows(value, names)


def to_tensors(table: Table, signature: Signature) -> Tensors:
    """Columns are matched by name if both sides have names, and otherwise by their order."""
    wanted, matrix = signature.columns or (), signature.inputs.get(TABLE_INPUT)
    matrix = matrix if matrix and len(matrix.shape or ()) == 2 else None
    if matrix and table.names == [TABLE_INPUT] and type(table.columns[0][0]) is list:
        table = _from_rows(list(table.columns[0]), None)
    if not table.names and len(table.columns) == len(signature.fitted_columns):
        table = replace(table, names=list(signature.fitted_columns))
    width = matrix.shape[1] if matrix and matrix.shape else len(wanted)
    places = find_columns(table, wanted, width)
    labels = wanted or [f"{place + 1}" for place in places]
    if matrix:
        return {
            TABLE_INPUT: np.column_stack([numbers(table, *each) for each in zip(places, labels, strict=True)])
        }
    missing = signature.missing_words if table.read_numbers else {}
    return {
        name: _strings(table.columns[place], name, missing.get(name, frozenset()))
        if signature.inputs[name].dtype == "string"
        else numbers(table, place, name)
        for place, name in zip(places, wanted, strict=True)
    }


def find_columns(table: Table, wanted: Sequence[str], width: int) -> list[int]:
    """The place of each of the model's columns. A `width` of -1 takes any number of them."""
    if not wanted or not table.names or (len(wanted) == len(table.names) == 1 and wanted[0] == TABLE_INPUT):
        if width not in (-1, len(table.columns)):
            names = f" ({', '.join(wanted)!s:.300})" if wanted else ""
            raise InvalidArgument(f"The model takes {width} columns{names}, but got {len(table.columns)}")
        return list(range(len(table.columns)))
    exact = {name: place for place, name in enumerate(table.names)}
    if len(exact) < len(table.names) and (twice := [each for each in wanted if table.names.count(each) > 1]):
        raise InvalidArgument(f"The column {twice[0]} is there twice")
    if not exact.keys() >= set(wanted):
        others = {name: place for name, place in exact.items() if name not in wanted}
        counts = Counter(map(folded, others))
        loose = {folded(name): place for name, place in others.items() if counts[folded(name)] == 1}
        exact |= {
            name: loose.pop(folded(name)) for name in wanted if name not in exact and folded(name) in loose
        }
    if missing := [each for each in wanted if each not in exact]:
        raise InvalidArgument(
            f"Missing column{'s' * (len(missing) > 1)}: {', '.join(missing)!s:.300}. Got {table.names!r:.300}"
        )
    return [exact[each] for each in wanted]


def folded(name: str) -> str:
    """Spreadsheets change letter case, and LightGBM turns spaces into underscores."""
    return _SEPARATORS.sub("_", name.strip()).casefold()


def numbers(table: Table, place: int, label: str) -> Tensor:
    values = table.read_numbers(place) if table.read_numbers else table.columns[place]
    if not _NUMBERS.issuperset(map(type, values)):
        row, odd = next(each for each in enumerate(values) if type(each[1]) not in _NUMBERS)
        raise InvalidArgument(f"Row {row + 1}, column {label}: {preview(odd)} is not a number")
    return np.array(values, np.float64)  # None becomes NaN.


def _strings(values: Sequence[Any], name: str, missing_words: frozenset[str]) -> Tensor:
    """A number is refused, because it may have lost leading zeros."""
    items = []
    for row, value in enumerate(values, 1):
        if (
            value is None
            or (type(value) is float and math.isnan(value))
            or (type(value) is str and value in missing_words)
        ):
            value = MISSING_TEXT
        if type(value) not in (str, bytes):
            raise InvalidArgument(f"Row {row}, column {name}: {preview(value)} is not text. Put it in quotes")
        items.append(value if type(value) is bytes else value.encode(errors="replace"))
    return np.fromiter(items, object, len(items))


def _from_rows(rows: list[Any], names: list[str] | None) -> Table:
    rows = [each if type(each := _plain(row)) is list else [each] for row in rows]
    width = len(names or rows[0])
    for number, row in enumerate(rows, 1):
        if len(row) != width or not row:
            raise InvalidArgument(f"Row {number} has {len(row)} values, but there are {width} columns")
    return Table(names, list(zip(*rows, strict=True)))


def _from_records(records: list[Any]) -> Table:
    """A key that only some records have is a missing value in the others."""
    if odd := [each for each in records if type(each) is not dict or not each]:
        raise InvalidArgument(f"Every record must be an object with keys, but one is {preview(odd[0])}")
    names = list(dict.fromkeys(name for each in records for name in each))
    return Table(names, [[_plain(each.get(name)) for each in records] for name in names])


def _plain(value: Any) -> Any:
    return value.tolist() if type(value) is np.ndarray else value
