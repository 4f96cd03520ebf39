"""The array formats of SageMaker's containers. NumPy is imported late, so that a model's own copy wins."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from mms.core.errors import BadRequest, Error, UnsupportedMediaType
from mms.instance.responses import to_bytes
from mms.ipc.messages import JSON
from mms.payloads import media
from mms.payloads.csv_rows import Rows
from mms.payloads.text import to_text
from mms.payloads.user_json import parse_json

LIBSVM = ("text/libsvm", "text/x-libsvm")

_MAX_SPARSE_COLUMNS = 2**24


def as_text(body: str | bytes, content_type: str = "") -> str:
    return body if isinstance(body, str) else to_text(bytes(body), media.parse_media_type(content_type))


def read_json(body: str | bytes) -> Any:
    try:
        return parse_json(as_text(body))
    except ValueError as error:
        raise BadRequest(f"The request body is not valid JSON: {error}") from None


def read_csv(body: str | bytes, names: Sequence[str] = ()) -> Any:
    """A matrix of numbers. A header is dropped, and picks the columns if the model has `names`."""
    import numpy as np

    from mms.payloads import csv_table
    from mms.tensors import tables

    table = csv_table.read(Rows(as_text(body), None, free_text=False), "", names, has_text=False)
    places = tables.find_columns(table, names, len(names) or -1)
    return np.column_stack([tables.numbers(table, place, str(place + 1)) for place in places])


def read_libsvm(body: str | bytes) -> Any:
    """Labels are skipped. Indices start at 1 unless one of them is 0."""
    import scipy.sparse

    lines = [line.split() for line in as_text(body).splitlines() if line.strip()]
    try:
        pairs = [(row, each.split(":")) for row, line in enumerate(lines) for each in line if ":" in each]
        cells = [(row, int(index), float(value)) for row, (index, value) in pairs]
        rows, columns, values = zip(*cells, strict=True)
        if not 0 <= min(columns) <= max(columns) < _MAX_SPARSE_COLUMNS:
            raise ValueError(f"an index must be from 0 to {_MAX_SPARSE_COLUMNS}")
    except ValueError as error:
        raise BadRequest(f"The request body is not LIBSVM, with pairs such as 1:0.5 ({error})") from None
    shift = min(min(columns), 1)
    places = (rows, [each - shift for each in columns])
    return scipy.sparse.csr_matrix((values, places), (len(lines), max(columns) + 1 - shift))


def decode(body: Any, content_type: str, names: Sequence[str] = ()) -> Any:
    """An array. A JSON object cannot be one, and stays as it is. Pickles are never loaded."""
    import numpy as np

    from mms.payloads import arrays

    kind = media.parse_media_type(content_type).name
    if kind == media.CSV:
        return read_csv(body, names)
    if kind == media.NPY:
        return arrays.read(bytes(body)).copy()
    if kind not in (JSON, media.NPZ):
        raise UnsupportedMediaType(f"Unsupported Media Type: {content_type}. Define input_fn to read it")
    try:
        if kind == JSON:
            if isinstance(value := read_json(body), dict):
                return value
            if (array := np.array(value)).dtype.kind != "U":
                return array
            mixed = np.array(value, object)  # Beside text, NumPy has made the numbers text too.
            return array if all(isinstance(each, str) for each in mixed.flat) else mixed
        import scipy.sparse

        for each in arrays.unzip(bytes(body)).values():  # This bounds what it inflates and claims.
            arrays.read(each)
        return scipy.sparse.load_npz(io.BytesIO(body))
    except (ValueError, KeyError) as error:
        raise BadRequest(f"The request body is not an array: {error}") from None


def choose(accept: str, offered: Sequence[str] = (JSON, media.CSV, media.NPY)) -> str:
    """The first of the accepted types that is offered."""
    names = (media.parse_media_type(each).name for each in accept.split(","))
    if chosen := next((each for each in names if each in (*offered, "*/*")), None):
        return offered[0] if chosen == "*/*" else chosen
    raise Error(
        f"The reply cannot be {accept!r:.80}. Accept {' or '.join(offered)}, or define output_fn", 406
    )


def encode(value: Any, content_type: str) -> str | bytes:
    import numpy as np

    from mms.payloads import arrays

    kind = choose(content_type)
    if kind == JSON:
        return to_bytes(value if not isinstance(value, str) else np.array(value)).decode()
    array = np.asarray(value)
    if kind == media.NPY:
        return arrays.write(np.array(array.tolist()) if array.dtype.hasobject else array)
    rows = array.reshape(len(array) if array.ndim else 1, -1)
    csv.writer(buffer := io.StringIO(), lineterminator="\n").writerows(map(str, row) for row in rows)
    return buffer.getvalue()
