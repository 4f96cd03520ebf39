"""Read TF Serving's JSON replies, and write them as CSV."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from mms.core.errors import Error


def read_columns(reply: bytes, numbers_as_text: bool = False) -> dict[str, Any]:
    """Each output's values. A lone output has no name."""
    number = str if numbers_as_text else None
    try:
        text = reply.decode(errors="surrogateescape")
        (content,) = json.loads(text, parse_float=number, parse_int=number, parse_constant=number).values()
        if _has_names(content):
            return dict(sorted(content.items()))
        if type(content) is list and content and _has_names(content[0]):
            return {name: [row[name] for row in content] for name in sorted(content[0])}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Error(f"The reply is not TF Serving's JSON: {error}") from None
    return {"": content}


def to_csv(reply: bytes) -> bytes:
    """A line for each row, with the outputs side by side in the order of their names."""
    columns = list(read_columns(reply, numbers_as_text=True).values())
    lengths = {len(column) if type(column) is list else None for column in columns}
    rows = map(list, zip(*columns, strict=True)) if len(lengths) == 1 and None not in lengths else [columns]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_flatten, rows))
    return buffer.getvalue().encode(errors="surrogateescape")


def _has_names(value: Any) -> bool:
    return type(value) is dict and value.keys() != {"b64"}


def _flatten(value: Any) -> Iterator[str]:
    if type(value) is list:
        for item in value:
            yield from _flatten(item)
    elif type(value) is dict:
        yield value["b64"]
    else:
        yield value if type(value) is str else json.dumps(value)
