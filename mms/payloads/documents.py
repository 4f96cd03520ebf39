"""Payloads for a runtime that takes and gives Python values of its own choosing."""

import csv
import io
import json
from typing import Any

from mms.core.errors import BadRequest, UnsupportedMediaType
from mms.ipc.messages import JSON, Response
from mms.payloads import arrays, csv_table, forms, media, table
from mms.payloads.csv_rows import Rows
from mms.payloads.text import to_text
from mms.payloads.user_json import parse_json
from mms.tensors.runtime import Blob, TakesDocuments


def decode(body: bytes, content_type: str, runtime: TakesDocuments) -> Any:
    """Parsed JSON, a Table, an array, a text or a Blob."""
    kind = media.parse_media_type(content_type or JSON)
    if kind.name == media.MULTIPART and len(parts := forms.parse_form(body, content_type)) == 1:
        return decode(parts[0].data, forms.declared_type(parts[0]) or "text/plain", runtime)
    if kind.name in (media.CSV, media.TSV):
        names, has_text = runtime.csv_columns
        is_one_text = has_text and len(names) == 1
        rows = Rows(to_text(body, kind), "\t" if kind.name == media.TSV else None, free_text=is_one_text)
        return csv_table.read(rows, kind.parameters.get("header", "").lower(), names, has_text)
    if kind.name == media.NPY:
        return arrays.read(body)
    if kind.name == "text/plain":
        return to_text(body, kind)
    if kind.name.startswith(("image/", "audio/")):
        return Blob(kind.name.startswith("image/"), body)
    if table.FORMATS.get(kind.name) != table.FORMATS[JSON] and kind.name != media.URL_ENCODED:
        raise UnsupportedMediaType(f"Unsupported Media Type: {content_type}")
    text = to_text(body, kind)
    try:
        if kind.name in (JSON, media.URL_ENCODED):  # `curl -d` calls everything a form.
            return parse_json(text)
        return {"instances": [parse_json(line) for line in text.split("\n") if line.strip()]}
    except ValueError as error:
        raise BadRequest(f"JSON Parse error: {error}") from None


def encode(value: Any, media_type: str) -> Response:
    text = json.dumps(value, default=_plain, separators=(",", ":"))
    if media_type != media.CSV:
        return Response(text.encode(), JSON if media_type in (media.NPY, media.NPZ) else media_type)
    rows = json.loads(text)
    rows = rows.get("predictions", [rows]) if type(rows) is dict else rows
    lines = [list(rows[0])] if rows and type(rows[0]) is dict else []
    lines += (
        list(each.values()) if type(each) is dict else each if type(each) is list else [each] for each in rows
    )
    csv.writer(buffer := io.StringIO(), lineterminator="\n").writerows(lines)
    return Response(buffer.getvalue().encode(), media.CSV)


def _plain(value: Any) -> Any:
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return value.to_dict("records")
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"a {type(value).__name__} in the model's result cannot be written as JSON")
