"""The functions of `djl_python.encode_decode`, which read a request and write a result by a media type."""

import csv
import io
from typing import Any

from mms.instance.conventions.djl.messages import Input, Output
from mms.ipc.messages import JSON
from mms.payloads import media


def decode(
    inputs: Input, content_type: str | None, key: str | None = None, require_csv_headers: bool = True
) -> Any:
    """JSON comes as it is, and anything else under `inputs`."""
    if not content_type and not inputs.get_as_bytes(key):
        return {"inputs": ""}
    kind = media.parse_media_type(content_type or JSON).name
    if kind == JSON:
        return inputs.get_as_json(key)
    if kind == media.CSV:
        return (
            _named_rows(inputs.get_as_csv(key))
            if require_csv_headers
            else _numbers(inputs.get_as_string(key))
        )
    readers = {
        "text/plain": lambda key: [inputs.get_as_string(key)],
        media.URL_ENCODED: inputs.get_as_string,
        "image": inputs.get_as_image,
        **dict.fromkeys(("tensor/npz", "tensor/ndlist", media.NPY), inputs.get_as_numpy),
    }
    read = readers.get(kind) or readers.get(kind.partition("/")[0]) or inputs.get_as_bytes
    return {"inputs": read(key)}


def encode(outputs: Output, prediction: Any, content_type: str | None, key: str | None = None) -> None:
    """`content_type` may be a whole Accept header."""
    kind = next(
        (each for each in (JSON, media.CSV, "tensor/npz") if each in (content_type or JSON)), "tensor/ndlist"
    )
    add = {JSON: outputs.add_as_json, "tensor/npz": outputs.add_as_npz, "tensor/ndlist": outputs.add_as_numpy}
    if kind == media.CSV:
        outputs.add(_as_csv(list(prediction)), key)
    else:
        add[kind](prediction, key)
    outputs.properties["Content-Type"] = outputs.item_types[outputs.content.size() - 1] = kind


def _named_rows(records: list[dict[str, str]]) -> dict[str, Any]:
    if not (records and records[0].keys() & {"inputs", "question", "context"}):
        raise ValueError("The CSV needs a header row with inputs, or with question and context")
    return {"inputs": [each.get("inputs", each) for each in records]}


def _numbers(text: str) -> Any:
    import numpy as np

    return np.loadtxt(io.StringIO(text), delimiter=",")


def _as_csv(records: list[dict[str, Any]]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), list(records[0]) if records else [])
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()
