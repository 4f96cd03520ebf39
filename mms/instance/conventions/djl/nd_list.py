"""DJL's NDList, a list of arrays. Its own numbers are big-endian, and each text has a 2-byte length."""

import io
import struct
from typing import Any

from mms.core.errors import BadRequest

_MAGIC, _VERSION = "NDAR", 3


def decode(data: bytes) -> list[Any]:
    """It reads .npz and .npy files too. Raises BadRequest."""
    import numpy as np

    from mms.payloads import arrays

    if data[:2] == b"PK":
        return [arrays.read(each).copy() for each in arrays.unzip(bytes(data)).values()]
    if data[:6] == b"\x93NUMPY":
        return [arrays.read(bytes(data)).copy()]
    stream, found = io.BytesIO(data), []

    def take(form: str) -> Any:
        return struct.unpack(f">{form}", stream.read(struct.calcsize(f">{form}")))[0]

    def text() -> str:
        return stream.read(take("H")).decode()

    try:
        for _ in range(take("I")):
            if (text(), take("i")) != (_MAGIC, _VERSION):
                raise ValueError(f"an array does not start with {_MAGIC} and version {_VERSION}")
            if take("B"):
                text()  # This is its name.
            _, dtype = text(), np.dtype(text().lower().replace("boolean", "bool"))
            shape = [take("Q") for _ in range(take("I"))]
            stream.seek(2 * take("I"), io.SEEK_CUR)  # Each axis has a letter for its meaning.
            dtype = dtype.newbyteorder(take("c").decode())
            found.append(np.frombuffer(stream.read(take("I")), dtype).reshape(shape).astype(dtype.name))
    except (struct.error, ValueError, TypeError, SyntaxError) as error:
        raise BadRequest(f"The body is not a valid NDList: {error}") from None
    return found


def encode(tensors: Any) -> bytes:
    tensors = tensors if isinstance(tensors, list) else [tensors]
    parts = [struct.pack(">i", len(tensors))]
    for each in tensors:
        data, rank = each.astype(each.dtype.newbyteorder("<")).tobytes(), each.ndim
        parts += [
            _text(_MAGIC),
            struct.pack(">iB", _VERSION, 0),
            _text("default"),
            _text(each.dtype.name.upper()),
        ]
        parts += [struct.pack(f">i{rank}qi", rank, *each.shape, rank), b"\0?" * rank]
        parts += [struct.pack(">ci", b"<", len(data)), data]
    return b"".join(parts)


def _text(word: str) -> bytes:
    return struct.pack(">H", len(word)) + word.encode()
