"""Split CSV text into rows, in the dialect that it was saved in."""

import csv
import functools
import io
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from mms.core.errors import BadRequest
from mms.payloads.csv_fields import is_name
from mms.payloads.text import line_end, split_blocks

_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?(?=[\r\n])', re.IGNORECASE)
_NOT_SPACE = re.compile(r"\S")
_QUOTED = re.compile(r'"[^"]*"')

# The body's size is limited already. Users' scripts share this setting, so it is never lowered.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


class Row(NamedTuple):
    line: int
    fields: list[str]


class Rows:
    """The rows that are not blank. Each pass reads the text anew, so that they are never all in memory."""

    def __init__(self, text: str, delimiter: str | None, free_text: bool) -> None:
        """In `free_text` nothing is guessed, since a field may hold anything."""
        if match := _SEPARATOR_LINE.match(text):
            delimiter, text = match[1], text[match.end() :]
        self.text = text
        self.delimiter = delimiter or ("," if free_text else _guess_delimiter(text))
        self._free_text = free_text

    def __iter__(self) -> Iterator[Row]:
        if self._ends_with_delimiter:
            return (Row(line, fields[:-1]) for line, fields in self._read())
        return self._read()

    @functools.cached_property
    def head(self) -> list[Row]:
        """The first two rows."""
        return list(islice(self, 2))

    def may_hold(self, character: str) -> bool:
        """Whether some field could have the character. It takes no pass over the rows."""
        return character in self.text and (character != self.delimiter or '"' in self.text)

    def offset(self, row: Row) -> int:
        """Where the row starts in `text`."""
        position = 0
        for _ in range(row.line - 1):
            position = line_end(self.text, position)
        return position

    @functools.cached_property
    def _ends_with_delimiter(self) -> bool:
        if self._free_text:
            return False
        count = 0
        for row in self._read():
            if row.fields[-1] or len(row.fields) == 1:
                return False
            count += 1
        return count > 1

    def _read(self) -> Iterator[Row]:
        free_text = self._free_text
        padding = " \t".replace(self.delimiter, "")
        leading, trailing = (
            padding + "\ufeff",
            padding + "\r\n",
        )  # Files that were joined have U+FEFF before a row.
        start = 1  # The row that is being read began on this line.
        empty_rows, width, is_first = array("L"), 0, True

        def trimmed_lines() -> Iterator[str]:
            quotes = 0
            lines = chain.from_iterable(io.StringIO(block, newline="") for block in split_blocks(self.text))
            for number, line in enumerate(lines, 1):
                if number == start:
                    line, quotes = line.lstrip(leading), 0
                quotes += line.count('"')
                yield line if quotes % 2 else line.rstrip(trailing) + "\n"

        reader = csv.reader(
            trimmed_lines(), delimiter=self.delimiter, skipinitialspace=not free_text, strict=True
        )
        try:
            for fields in reader:
                # Spreadsheets save unused rows as delimiters. Skipping one above data shifts the answers.
                # A lone empty field was quoted, which is how pandas writes a missing value.
                if len(fields) > 1 and not free_text and not any(fields):
                    empty_rows.append(start)
                    width = len(fields)
                elif fields:
                    if not (is_first and any(map(is_name, fields))):
                        yield from (Row(line, [""] * width) for line in empty_rows)
                    yield Row(start, fields)
                    del empty_rows[:]
                    is_first = False
                start = reader.line_num + 1
        except csv.Error as error:
            raise BadRequest(f"CSV line {start}: a quote is misplaced or never closed ({error})") from None


def _guess_delimiter(text: str) -> str:
    """The comma comes last, because it is also a decimal mark."""
    match = _NOT_SPACE.search(text)
    line = text[match.start() : line_end(text, match.start())] if match else ""
    if not any(each in line for each in ";\t|"):
        return ","
    line = _QUOTED.sub("_", line).strip().replace(",\t", ",")
    return next((each for each in ";\t|" if each in line), ",")
