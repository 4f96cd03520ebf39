"""What commands print. Text from a server is escaped, so that it cannot drive the terminal."""

import json
from collections.abc import Iterable

from mms.core.logs import printable


def escaped(text: str) -> str:
    """Line breaks and tabs are the only control characters left."""
    return "\n".join(map(printable, text.split("\n")))


def print_result(as_json: bool, value: object, text: str) -> None:
    """JSON is printed in ASCII, so its control characters are escaped too."""
    print(json.dumps(value) if as_json else escaped(text), flush=True)


def table(rows: Iterable[Iterable[object]]) -> str:
    """One line for each row, neither wrapped nor cut, so that grep and awk work on it."""
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def size(count: int | None) -> str | None:
    if not count:
        return None
    return f"{count / 2**30:.1f}GiB" if count >= 2**30 else f"{count / 2**20:.0f}MiB"
