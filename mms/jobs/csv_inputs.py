"""A CSV file of any size as items. Fields stay text, because only the model knows which are numbers."""

import csv
import io
import itertools
import json
import statistics
from collections.abc import Iterable, Iterator

from mms.core.errors import BadRequest
from mms.core.text import decode_lines
from mms.jobs.inputs import BadLine, refuse_line
from mms.payloads.csv_fields import is_name
from mms.payloads.csv_rows import Rows

_GUESSING_LINES = 20


def rows(
    has_header: bool | None,
    path: str,
    blocks: Iterable[bytes],
    max_bytes: int,
    bad_line: BadLine = refuse_line,
) -> Iterator[str]:
    """Each row as JSON: an object if there is a header, or else a list. None goes by the first row."""
    found = _read(path, decode_lines(blocks, path, max_bytes), max_bytes)
    if has_header is not False:
        found = _without_title(found)
    if not (first := next(found, None)):
        return
    first_line, fields = first
    names = None
    if has_header or (has_header is None and all(is_name(each) for each in fields if each)):
        names = [each.strip() for each in fields]
        if repeated := [each for each in names if each and names.count(each) > 1]:
            raise BadRequest(f"{path} has the column {repeated[0]!r:.80} twice")
    else:  # The first row may be the bad one, so the commonest width holds.
        head = [first, *itertools.islice(found, _GUESSING_LINES)]
        width = statistics.mode(len(row) for _, row in head if any(row))
        first_line, fields = next(each for each in head if len(each[1]) == width and any(each[1]))
        found = itertools.chain(head, found)
    for line, row in found:
        row = row if any(row) else [""] * len(fields)
        if len(row) != len(fields):
            yield bad_line(
                f"{path}, line {line}, has {len(row)} fields, but line {first_line} has {len(fields)}"
            )
        elif not names:
            yield json.dumps(row)
        elif unnamed := [place for place, name in enumerate(names) if place and row[place] and not name]:
            yield bad_line(
                f"{path}, line {line}, has a value in column {unnamed[0] + 1},"
                f" which line {first_line} does not name"
            )
        else:  # A column with no name is pandas' index, or follows a last delimiter.
            yield json.dumps({name: each for name, each in zip(names, row, strict=True) if name})


def _without_title(found: Iterator[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """Rows with at most one field of text are a title, if a header with several names follows them."""
    head = list(itertools.islice(found, _GUESSING_LINES))
    for place, (_, row) in enumerate(head):
        are_names, count = all(is_name(each) for each in row if each), sum(map(bool, row))
        if count > 1 and are_names and all(row[1:count]):
            return itertools.chain(head[place:], found)
        if count > 1 or not are_names or any(row[1:]):
            break
    return itertools.chain(head, found)


def _read(path: str, lines: Iterator[str], max_bytes: int) -> Iterator[tuple[int, list[str]]]:
    """Rows of delimiters alone count only between others: spreadsheets save unused rows so."""
    head = "".join(f"{each}\n" for each in itertools.islice(lines, _GUESSING_LINES))
    dialect = Rows(head, "\t" if path.lower().endswith(".tsv") else None, free_text=False)
    size = 0

    def pieces() -> Iterator[str]:
        nonlocal size
        for line in itertools.chain([dialect.text], (f"{each}\n" for each in lines)):
            for piece in io.StringIO(line, newline=""):
                if (size := size + len(piece)) > max_bytes:
                    raise csv.Error(f"the row is longer than {max_bytes} bytes")
                yield piece

    reader = csv.reader(pieces(), delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    empty: list[int] = []
    count = 0
    try:
        for row in reader:
            size = 0
            row[-1:] = [each.rstrip() for each in row[-1:]]
            if any(row):
                # Those below a header are as unused as those above it.
                yield from ((line, [""]) for line in (empty if count > 1 else ()))
                yield reader.line_num, row
                empty, count = [], count + 1
            elif len(row) > 1:
                empty.append(reader.line_num)
    except csv.Error as error:
        raise BadRequest(f"{path}, line {reader.line_num}, is not CSV: {error}") from None
