"""Tensors from and to bytes and lists. No array is made before its data is known to fill its shape."""

import functools
import math
import struct
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from mms.core.errors import Error, InvalidArgument
from mms.core.signature import Tensor
from mms.payloads import arrays
from mms.protocols.open_inference.datatypes import DATATYPES, DTYPES
from mms.tensors.json_parsing import preview

_LENGTH = struct.Struct("<I")
_MAX_RANK = 32
_MAX_EMPTY_SIZE = 2**16  # An empty tensor has no data to bound its other dimensions.
_SIZES = {int}
_NUMBERS = {int, float, bool}


def from_bytes(name: str, datatype: Any, shape: Any, data: bytes | memoryview) -> Tensor:
    """The result may be a view of `data`."""
    dtype, count = _dtype(name, datatype), _count(name, shape)
    if dtype.hasobject:
        return _objects(name, shape, count, _split(name, data, count))
    if (size := count * dtype.itemsize) != len(data):
        raise InvalidArgument(
            f"Input {name} is {datatype} {shape}, which takes {size} bytes, but has {len(data)}"
        )
    if dtype.kind == "b":
        return np.frombuffer(data, np.uint8).astype(bool).reshape(shape)
    array = np.frombuffer(data, dtype).reshape(shape)
    return array if array.flags.aligned else array.copy()


def from_values(name: str, datatype: Any, shape: Any, data: Any) -> Tensor:
    """The values may be flat or nested. For floats, null is NaN."""
    dtype, count, values = _dtype(name, datatype), _count(name, shape), flatten(name, data)
    is_float = dtype.kind not in "biuO"
    allowed = {str, bytes} if dtype.hasobject else _NUMBERS | {type(None)} if is_float else _NUMBERS
    if not allowed.issuperset(kinds := set(map(type, values))):
        odd = next(each for each in values if type(each) not in allowed)
        raise InvalidArgument(f"Input {name} is {datatype}, but has the value {preview(odd)}")
    if dtype.hasobject:
        return _objects(name, shape, count, list(map(_encoded, values)))
    _check_count(name, shape, count, len(values))
    try:
        if dtype.kind in "iu" and float not in kinds:
            return np.array(values, dtype).reshape(shape)
        return arrays.cast(np.array(values, np.float64), name, dtype.name).reshape(shape)
    except OverflowError:
        raise InvalidArgument(f"Input {name} has a value that {datatype} cannot hold") from None


def flatten(name: str, data: Any) -> list[Any]:
    values = data if type(data) is list else [data]
    while values and type(values[0]) is list:
        if {type(each) is list and len(each) for each in values} != {len(values[0])}:
            raise InvalidArgument(f"Input {name} has lists of different lengths")
        values = list(chain.from_iterable(filter(None, values)))
    return values


def shape_for(count: int, declared: Sequence[int] | None) -> list[int]:
    """For data that comes with no shape. The innermost free dimension takes what the fixed ones leave."""
    if declared is None:
        return [1, count]
    shape = [1 if size < 0 else size for size in declared]
    if free := [axis for axis, size in enumerate(declared) if size < 0]:
        shape[free[-1]] = count // max(math.prod(shape), 1)
    return shape


def to_bytes(tensor: Tensor) -> bytes:
    if tensor.dtype.hasobject:
        return b"".join(_LENGTH.pack(len(each)) + each for each in tensor.flat)
    return tensor.tobytes()


def datatype_of(tensor: Tensor) -> str:
    return _datatype(tensor.dtype)


@functools.cache
def _datatype(dtype: np.dtype[Any]) -> str:
    if datatype := DATATYPES.get("string" if dtype.hasobject else dtype.name):
        return datatype
    raise Error(f"The model gave {dtype}, for which this protocol has no type")


def item_size(datatype: str) -> int:
    return _dtype("", datatype).itemsize


def _dtype(name: str, datatype: Any) -> np.dtype[Any]:
    if type(datatype) is not str or datatype not in DTYPES:
        raise InvalidArgument(
            f"Input {name} has the datatype {preview(datatype)}. Use one of {', '.join(DTYPES)}"
        )
    return _known_dtype(datatype)


@functools.cache
def _known_dtype(datatype: str) -> np.dtype[Any]:
    if datatype == "BF16":
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(object if datatype == "BYTES" else DTYPES[datatype])


def _count(name: str, shape: Any) -> int:
    is_list = type(shape) is list and len(shape) <= _MAX_RANK and _SIZES.issuperset(map(type, shape))
    if not is_list or (shape and min(shape) < 0):
        raise InvalidArgument(f"Input {name} has the shape {preview(shape)}, which is not a list of sizes")
    if not (count := math.prod(shape)) and math.prod(filter(None, shape)) > _MAX_EMPTY_SIZE:
        raise InvalidArgument(f"Input {name} is empty, and has the shape {preview(shape)}")
    return count


def _check_count(name: str, shape: list[int], count: int, found: int) -> None:
    if found != count:
        raise InvalidArgument(
            f"Input {name} has the shape {shape}, which takes {count} values, but has {found}"
        )


def _objects(name: str, shape: list[int], count: int, items: list[bytes]) -> Tensor:
    _check_count(name, shape, count, len(items))
    return np.fromiter(items, object, count).reshape(shape)


def _encoded(value: str | bytes) -> bytes:
    try:
        return value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InvalidArgument(f"The text {value!r:.80} is not valid Unicode") from None


def _split(name: str, data: bytes | memoryview, count: int) -> list[bytes]:
    items: list[bytes] = []
    at = 0
    while at + _LENGTH.size <= len(data) and len(items) < count:
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(data, at)[0]
        items.append(bytes(data[start:at]))
    if at != len(data):
        raise InvalidArgument(
            f"Input {name} has {len(data)} bytes, which are not {count} strings with their lengths"
        )
    return items
