"""CSV as a table, whose columns have names and may have gaps."""

import functools
from collections.abc import Sequence
from itertools import chain

from mms.core.errors import BadRequest
from mms.payloads import csv_fields
from mms.payloads.csv_rows import Row, Rows
from mms.tensors.tables import Table, folded

_MISSING = {"", "na", "n/a", "#n/a", "null", "none"}


def read(rows: Rows, declared: str, known: Sequence[str], has_text: bool) -> Table:
    """`known` are the model's names for its columns, and `declared` is the parameter `header`."""
    data = list(rows)
    if not data:
        raise BadRequest("The CSV has no rows.")
    if uneven := next((each for each in data if len(each.fields) != len(data[0].fields)), None):
        raise BadRequest(
            f"CSV line {uneven.line} has {len(uneven.fields)} fields, "
            f"but line {data[0].line} has {len(data[0].fields)}"
        )
    names = None
    if declared == "present" or (declared != "absent" and _is_header(data[0], known, has_text)):
        names = [each.strip() for each in data.pop(0).fields]
        if not data:
            raise BadRequest(f"The CSV has the header {names!r:.200}, and no rows after it.")
    columns = list(zip(*(each.fields for each in data), strict=True))

    @functools.cache
    def has_decimal_commas() -> bool:
        return rows.may_hold(",") and csv_fields.has_decimal_commas(chain.from_iterable(columns))

    def read_numbers(place: int) -> list[object]:
        convert = csv_fields.converter("float64", has_decimal_commas())
        values: list[object] = []
        try:
            for field in columns[place]:
                values.append(None if field.strip().lower() in _MISSING else convert(field))
        except ValueError as error:
            row, label = data[len(values)], names[place] if names else place + 1
            raise BadRequest(
                f"CSV line {row.line}, column {label}: {row.fields[place]!r:.80} {error}"
            ) from None
        return values

    return Table(names, columns, read_numbers)


def has_numbered_header(rows: Rows, known: Sequence[str]) -> bool:
    """Whether a first row of numbers is the model's names. Raises BadRequest if it may be pandas' own."""
    first, *others = [[field.strip() for field in each.fields] for each in rows.head] or [[]]
    if len(known) > 1 and set(first).issuperset(known):
        return True
    is_counting = len(first) > 1 and first == list(map(str, range(len(first))))
    if is_counting and others and all("." in each or not each for each in others[0]):
        raise BadRequest(
            "The CSV's first row may be the column numbers that pandas writes. Say which it is, with"
            " Content-Type: text/csv; header=present or header=absent"
        )
    return False


def _is_header(row: Row, known: Sequence[str], has_text: bool) -> bool:
    """Where values can be text, only the model's own names tell a header from data."""
    names = {folded(each) for each in known if csv_fields.is_name(each)}
    if names.intersection(map(folded, row.fields)):
        return True
    return not has_text and any(row.fields) and all(csv_fields.is_name(each) for each in row.fields if each)
