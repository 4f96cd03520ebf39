"""A batch as rows: what the model is sent, and how its results are joined with ids and errors."""

import contextlib
import csv
import io
import json
import math
import re
from collections.abc import Iterator
from typing import Any

from mms.core.errors import BadRequest
from mms.ipc.messages import JSON
from mms.jobs import set_aside
from mms.jobs.inputs import BadLine, refuse_line
from mms.jobs.spec import Spec
from mms.payloads.media import CSV

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")  # A leading zero makes it text.


def with_ids(spec: Spec, items: Iterator[str], bad_line: BadLine) -> Iterator[str]:
    """Raises BadRequest if the first item has no id, because `id_column` is then most likely misspelled."""
    refuse: BadLine = refuse_line
    for number, item in enumerate(items, 1):
        if not spec.id_column or set_aside.unread([row := json.loads(item)]):
            yield item
        elif _id_key(spec, row):
            refuse = bad_line
            yield item
        else:
            has = f"it has {', '.join(row)!s:.200}" if isinstance(row, dict) else "it has no names"
            yield refuse(f"item {number} lacks the id_column {spec.id_column!r:.60}; {has}")


def to_body(spec: Spec, items: str, as_list: bool) -> tuple[bytes, str]:
    """The request's body and its content type."""
    if spec.works_on_rows:
        rows = [_without_id(spec, each) for each in json.loads(items)]
        if spec.payload == "csv" or (spec.is_csv and not (spec.payload or as_list)):
            return _to_csv(rows)
        items = json.dumps(list(map(_with_numbers, rows)) if spec.is_csv else rows)
    return (items if as_list else f'{{"instances":{items}}}').encode(), JSON


def results_of(content: bytes, count: int) -> list[Any]:
    with contextlib.suppress(ValueError):
        reply = json.loads(content)
        results = reply.get("predictions") if isinstance(reply, dict) else reply
        if isinstance(results, list) and len(results) == count:
            return results
    raise BadRequest(f"The model's reply must be a JSON list of {count} results, or have one as predictions.")


def to_output(spec: Spec, rows: list[Any], results: list[Any], errors: dict[int, str]) -> bytes:
    """A row that was set aside keeps its place, with null."""
    ids = [row.get(_id_key(spec, row)) for row in rows] if spec.id_column else None
    failed = [
        {"index": place, **({"id": ids[place]} if ids else {}), "error": errors[place]} for place in errors
    ]
    parts = {"ids": ids, "predictions": results, "errors": failed}
    return json.dumps({key: value for key, value in parts.items() if value}).encode()


def _id_key(spec: Spec, row: object) -> str | None:
    """Spreadsheets change letter case."""
    if not (spec.id_column and isinstance(row, dict)):
        return None
    alike = (each for each in row if each.casefold() == spec.id_column.casefold())
    return spec.id_column if spec.id_column in row else next(alike, None)


def _without_id(spec: Spec, row: Any) -> Any:
    key = _id_key(spec, row)
    return {name: value for name, value in row.items() if name != key} if key else row


def _to_csv(rows: list[Any]) -> tuple[bytes, str]:
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    if has_names := all(isinstance(each, dict) for each in rows):
        names = list(dict.fromkeys(name for each in rows for name in each))
        rows = [names, *([each.get(name) for name in names] for each in rows)]
    elif any(isinstance(each, dict) for each in rows):
        raise BadRequest("Some of the batch's rows have a header, and some have none.")
    writer.writerows(each if isinstance(each, list) else [each] for each in rows)
    return buffer.getvalue().encode(errors="replace"), f"{CSV}; header={'present' if has_names else 'absent'}"


def _with_numbers(row: Any) -> Any:
    if isinstance(row, dict):
        return dict(zip(row, _with_numbers(list(row.values())), strict=True))
    return [json.loads(each) if _is_number(each) else each or None for each in row]


def _is_number(field: str) -> bool:
    """A code such as `12E345` only looks like one."""
    return bool(_NUMBER.fullmatch(field)) and math.isfinite(float(field))
