"""Turn parsed JSON values into tensors of a given dtype, by TF Serving's rules or else `by_value`.

By value, a number converts to any type that holds it, as in CSV and .npy, and to no other.
"""

import array
import base64
import contextlib
import struct
from itertools import chain
from typing import Any

import numpy as np

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.core.signature import TENSORFLOW_DTYPES, Tensor
from mms.tensors.json_parsing import preview

_FLOAT_CODES = {"float32": "f", "float64": "d"}
_INT32_RANGE = range(-(2**31), 2**31)
# The narrow types take any int32 and wrap it.
_INTEGER_RANGES = {
    "int8": _INT32_RANGE,
    "uint8": _INT32_RANGE,
    "int16": _INT32_RANGE,
    "int32": _INT32_RANGE,
    "int64": range(-(2**63), 2**63),
    "uint32": range(2**32),
    "uint64": range(2**64),
}
_FLOAT_TYPES = {"float16", "bfloat16", "float32", "float64", "complex64", "complex128"}
_WHOLE_RANGES = {
    "bool": range(2),
    **{f"uint{bits}": range(2**bits) for bits in (8, 16, 32, 64)},
    **{f"int{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
}
_EXACT_BELOW = 2**53  # A larger number with a point or an exponent may have been rounded as it was read.
_VALUES = {int, float, bool}
_JSON_TYPES = {int: "Number", float: "Number", str: "String", bool: "Boolean", list: "Array", dict: "Object"}
_NUMBERS = {int, float}
_MAX_RANK = 32  # This is NumPy 1's limit.


def to_tensor(value: Any, dtype: str, by_value: bool = False) -> Tensor:
    """Convert a scalar, nested lists, or an array from `parse_packed`."""
    if type(value) is np.ndarray:
        _check_rank(value.ndim)
        return _cast_by_value(value, dtype) if by_value else _cast(value, dtype)
    convert = _convert_by_value if by_value else _convert
    if type(value) is not list:
        return convert([value], dtype).reshape(())
    shape, items = [len(value)], value
    while items and type(items[0]) is list:
        size = len(items[0])
        if set(map(type, items)) != {list} or set(map(len, items)) != {size}:
            odd = next(item for item in items if type(item) is not list or len(item) != size)
            raise InvalidArgument(
                f"Encountered list at unexpected size: {preview(odd)} "
                f"at level: {len(shape)} expected size: {size}"
            )
        shape.append(size)
        items = list(chain.from_iterable(items))
    _check_rank(len(shape))
    return convert(items, dtype).reshape(shape)


def stack_rows(rows: Any, key: str | None, dtype: str, first_row: int, by_value: bool) -> Tensor:
    """Convert one input's value from every instance. Any failure is a 400, an unsupported dtype included."""
    try:
        return to_tensor(rows, dtype, by_value)
    except StatusError:
        pass  # Going row by row is slower, but it finds the row at fault, and takes rows that are arrays.
    tensors: list[Tensor] = []
    for index, row in enumerate(rows, first_row):
        try:
            tensors.append(to_tensor(row, dtype, by_value))
            _check_rank(tensors[-1].ndim + 1)
            _check_alike(tensors[0], tensors[-1])
        except StatusError as error:
            raise element_error(index, key, error) from None
    return np.stack(tensors)


def element_error(index: int, key: str | None, cause: StatusError) -> InvalidArgument:
    """Only an instance that is an object has a `key`."""
    place = f"{index}" if key is None else f"{index} key: {key}"
    return InvalidArgument(
        f"Failed to process element: {place} of 'instances' list. Error: {cause.code.name}: {cause.message}"
    )


def to_floats(numbers: Tensor, dtype: str) -> Tensor:
    """Values may round, but one that the type has no room for is refused."""
    if dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  # It makes NumPy know the type.
    with np.errstate(all="ignore"):
        floats = numbers.astype(dtype)
    if (lost := np.isinf(floats)).any() and (lost := lost & np.isfinite(numbers)).any():
        raise _out_of_range(numbers[lost][0].item(), dtype)
    return floats


def is_base64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def to_bytes(value: Any) -> bytes:
    """Convert a string or a `{"b64": ...}` object. Bytes stay as they are."""
    if type(value) is bytes:
        return value
    if type(value) is str:
        try:
            return value.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raise InvalidArgument("JSON Parse error: The surrogate pair in string is invalid.") from None
    if not is_base64(value):
        raise _wrong_type(value, "string")
    try:
        text = value["b64"].encode("ascii").translate(None, b" \t\n\r\v\f")
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise InvalidArgument(f"Unable to base64 decode: {preview(value)}") from None


def _convert(items: list[Any], dtype: str) -> Tensor:
    if dtype in _FLOAT_CODES:
        _check_types(items, _NUMBERS, dtype)
        # Unlike NumPy, `array` overflows to infinity without a warning.
        return np.frombuffer(array.array(_FLOAT_CODES[dtype], items), dtype)
    if dtype in _INTEGER_RANGES:
        _check_types(items, {int}, dtype)
        if items:
            _check_range(min(items), max(items), dtype)
        return np.array(items, np.uint64 if dtype == "uint64" else np.int64).astype(dtype, copy=False)
    if dtype == "bool":
        _check_types(items, {bool}, dtype)
        return np.array(items, bool)
    if dtype == "string":
        return np.fromiter(map(to_bytes, items), object, len(items))
    raise StatusError(
        Code.UNIMPLEMENTED,
        f"Conversion of JSON Value: {preview(items[0] if items else items)} "
        f"to type: {TENSORFLOW_DTYPES.get(dtype, dtype)} is not supported",
    )


def _convert_by_value(items: list[Any], dtype: str) -> Tensor:
    if dtype in _FLOAT_CODES:
        with contextlib.suppress(struct.error, OverflowError):  # The general way then finds the fault.
            return np.frombuffer(struct.pack(f"={len(items)}{_FLOAT_CODES[dtype]}", *items), dtype)
    if dtype not in _WHOLE_RANGES and dtype not in _FLOAT_TYPES:
        return _convert(items, dtype)
    if not (types := set(map(type, items))) <= _VALUES:
        odd = next(item for item in items if type(item) not in _VALUES)
        hint = ". Write NaN for a missing number" if odd is None and dtype in _FLOAT_TYPES else ""
        raise InvalidArgument(f"{_wrong_type(odd, dtype)}{hint}")
    if dtype in _FLOAT_TYPES:
        return to_floats(np.array(items, np.float64), dtype)
    if float in types:
        for item in items:
            if type(item) is float and not (item.is_integer() and abs(item) < _EXACT_BELOW):
                raise _wrong_type(item, dtype)
        items = list(map(int, items))
    for number in (min(items, default=0), max(items, default=0)):
        if number not in _WHOLE_RANGES[dtype]:
            raise _out_of_range(number, dtype)
    return np.array(items, dtype)


def _cast_by_value(numbers: Tensor, dtype: str) -> Tensor:
    if dtype in _FLOAT_TYPES:
        return to_floats(numbers.astype(np.float64, copy=False), dtype)
    if dtype in _WHOLE_RANGES and numbers.dtype == np.int64:
        _convert_by_value([int(numbers.min()), int(numbers.max())], dtype)
        return numbers.astype(dtype)
    return _convert_by_value(numbers.ravel().tolist(), dtype).reshape(numbers.shape)


def _out_of_range(number: float, dtype: str) -> InvalidArgument:
    return InvalidArgument(f"{_wrong_type(number, dtype)}. It is outside that type's range")


def _cast(numbers: Tensor, dtype: str) -> Tensor:
    if dtype in _FLOAT_CODES:
        with np.errstate(over="ignore", under="ignore"):
            return numbers.astype(np.float64, copy=False).astype(dtype)
    if dtype in _INTEGER_RANGES and numbers.dtype == np.int64:
        _check_range(int(numbers.min()), int(numbers.max()), dtype)
        return numbers.astype(dtype)
    raise _wrong_type(numbers.flat[0].item(), dtype)


def _check_types(items: list[Any], allowed: set[type], dtype: str) -> None:
    if not allowed.issuperset(map(type, items)):
        raise _wrong_type(next(item for item in items if type(item) not in allowed), dtype)


def _check_range(lowest: int, highest: int, dtype: str) -> None:
    for number in (lowest, highest):
        if number not in _INTEGER_RANGES[dtype]:
            raise _wrong_type(number, dtype)


def _check_rank(rank: int) -> None:
    if rank > _MAX_RANK:
        raise InvalidArgument(f"A tensor can have at most {_MAX_RANK} dimensions, but got: {rank}")


def _check_alike(first: Tensor, other: Tensor) -> None:
    if other.size != first.size:
        raise InvalidArgument(f"Expecting tensor size: {first.size} but got: {other.size}")
    if other.shape != first.shape:
        raise InvalidArgument(f"Expecting shape {list(first.shape)} but got: {list(other.shape)}")


def _wrong_type(value: Any, dtype: str) -> InvalidArgument:
    return InvalidArgument(
        f"JSON Value: {preview(value)} Type: {_JSON_TYPES.get(type(value), 'Null')} "
        f"is not of expected type: {TENSORFLOW_DTYPES.get(dtype, dtype)}"
    )
