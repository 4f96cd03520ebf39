"""A model's outputs, in the format that the caller accepts."""

import csv
import functools
import io
import json
from collections.abc import Callable, Iterator
from typing import Any

from mms.core.errors import Error
from mms.core.signature import Batch, Tensors
from mms.ipc.messages import Response
from mms.payloads.media import CSV, NPY, NPZ

_NOT_JSON = (CSV, NPY, NPZ)
_UNNAMED = "arr_0"  # This is NumPy's name for an array that was saved with none.


def encode(batch: Batch, media_type: str) -> Response:
    outputs, by_rows = batch
    if by_rows is not None and media_type not in _NOT_JSON:
        return Response(_encoder()(outputs, by_rows, False), media_type)
    from mms.payloads import arrays
    from mms.tensors import json_encoding

    if by_rows:
        json_encoding.check_rows(outputs)
    if media_type in (NPY, NPZ):
        is_unnamed = by_rows is not None and len(outputs) == 1  # The reply to JSON names no lone output.
        return arrays.to_file({_UNNAMED if is_unnamed else key: outputs[key] for key in outputs}, media_type)
    lengths = {tensor.shape[:1] for tensor in outputs.values()}
    has_rows = len(lengths) == 1 and () not in lengths
    if media_type == CSV:
        columns = [arrays.to_fields(name, outputs[name]).tolist() for name in sorted(outputs)]
        return _to_csv(list(map(list, zip(*columns, strict=True))) if has_rows else [columns])
    return Response(json_encoding.encode_predictions(outputs, has_rows, exact=False), media_type)


@functools.cache
def _encoder() -> Callable[[Tensors, bool, bool], bytes]:
    """It needs NumPy, and an import statement in every request would slow a small model."""
    from mms.tensors.json_encoding import encode_predictions

    return encode_predictions


def convert(reply: bytes, media_type: str) -> Response:
    """Convert a reply that exists only as TF Serving's JSON: that of classify, of regress or of a child."""
    if media_type not in _NOT_JSON:
        return Response(reply.replace(b"\n", b""), media_type)  # Batch transform joins its output by line.
    number = str if media_type == CSV else None
    (rows,) = json.loads(reply.decode(errors="surrogateescape"), parse_float=number).values()
    if media_type == CSV:
        if type(rows) is dict and len({type(each) is list and len(each) for each in rows.values()}) == 1:
            columns = [each if type(each) is list else [each] for _, each in sorted(rows.items())]
            rows = list(map(list, zip(*columns, strict=True)))
        return _to_csv(rows if type(rows) is list else [rows])
    if not all(type(each) is float for each in rows):
        raise Error("This reply is not an array of one type. Ask for JSON or CSV.", 406)
    import numpy as np

    from mms.payloads import arrays

    return arrays.to_file({_UNNAMED: np.array(rows)}, media_type)


def _to_csv(rows: list[Any]) -> Response:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_flatten, rows))
    return Response(buffer.getvalue().encode(errors="surrogateescape"), CSV)


def _flatten(value: Any) -> Iterator[str]:
    if type(value) in (list, dict):
        for item in value if type(value) is list else map(value.get, sorted(value)):
            yield from _flatten(item)
    else:
        yield value if type(value) is str else json.dumps(value)
