"""TensorProto messages to and from NumPy arrays."""

import functools
import math
from typing import Any

import numpy as np

from mms.core.errors import InvalidArgument
from mms.core.signature import Tensor
from mms.protocols.tf_serving.protos import tensor_pb2, types_pb2

# Each row has NumPy's type, the typed field, and the type that the field holds if it is another.
_TYPES: dict[int, tuple[Any, str, Any]] = {
    types_pb2.DT_FLOAT: (np.float32, "float_val", None),
    types_pb2.DT_DOUBLE: (np.float64, "double_val", None),
    types_pb2.DT_HALF: (np.float16, "half_val", np.uint16),
    types_pb2.DT_BFLOAT16: (None, "half_val", np.uint16),
    types_pb2.DT_INT8: (np.int8, "int_val", None),
    types_pb2.DT_INT16: (np.int16, "int_val", None),
    types_pb2.DT_INT32: (np.int32, "int_val", None),
    types_pb2.DT_INT64: (np.int64, "int64_val", None),
    types_pb2.DT_UINT8: (np.uint8, "int_val", None),
    types_pb2.DT_UINT16: (np.uint16, "int_val", None),
    types_pb2.DT_UINT32: (np.uint32, "uint32_val", None),
    types_pb2.DT_UINT64: (np.uint64, "uint64_val", None),
    types_pb2.DT_BOOL: (np.bool_, "bool_val", None),
    types_pb2.DT_COMPLEX64: (np.complex64, "scomplex_val", np.float32),
    types_pb2.DT_COMPLEX128: (np.complex128, "dcomplex_val", np.float64),
    types_pb2.DT_STRING: (object, "string_val", None),
}
SUPPORTED = _TYPES.keys()
_CODES = {np.dtype(row[0]): code for code, row in _TYPES.items() if row[0]}

# A short list of values can claim any shape, so it is held to what a full message could carry.
_MAX_BYTES = 2**31
_MAX_RANK = 32
_REFERENCE_OFFSET = types_pb2.DT_FLOAT_REF - types_pb2.DT_FLOAT


def value_type(code: int) -> int:
    """The plain type of a reference type such as DT_FLOAT_REF, which TF 1 variables have."""
    return int(code % _REFERENCE_OFFSET)


@functools.cache
def numpy_type(code: int) -> np.dtype[Any]:
    if code == types_pb2.DT_BFLOAT16:
        import ml_dtypes  # It takes longer to import than all the rest of the engine.

        scalar: Any = ml_dtypes.bfloat16
    else:
        scalar = _TYPES[code][0]
    result: np.dtype[Any] = np.dtype(scalar)
    return result


def type_name(code: int) -> str:
    """The name that a TensorSpec has for one of TensorFlow's types."""
    code = value_type(code)
    if code in _TYPES and code not in (types_pb2.DT_STRING, types_pb2.DT_BFLOAT16):
        return numpy_type(code).name
    known = code in types_pb2.DataType.values()
    return str(types_pb2.DataType.Name(code)).removeprefix("DT_").lower() if known else "invalid"


def to_array(proto: tensor_pb2.TensorProto) -> Tensor:
    """The message's values, in an array that may be read-only. Raises InvalidArgument."""
    if proto.dtype not in _TYPES:
        raise InvalidArgument(f"tensor parsing error: unsupported type {type_name(proto.dtype)}")
    dtype = numpy_type(proto.dtype)
    shape = [dim.size for dim in proto.tensor_shape.dim]
    if proto.tensor_shape.unknown_rank or len(shape) > _MAX_RANK or min(shape, default=0) < 0:
        raise InvalidArgument(f"tensor parsing error: invalid shape {shape[:_MAX_RANK]}")
    if math.prod(size or 1 for size in shape) * dtype.itemsize > _MAX_BYTES:
        raise InvalidArgument(f"tensor parsing error: shape {shape} is larger than 2 GiB")
    count = math.prod(shape)

    if content := proto.tensor_content:
        if dtype.hasobject:
            raise InvalidArgument("tensor parsing error: strings belong in string_val, not tensor_content")
        if len(content) != count * dtype.itemsize:
            raise InvalidArgument(
                f"tensor parsing error: {len(content)} bytes are not {dtype.name} of shape {shape}"
            )
        return np.frombuffer(content, dtype).reshape(shape)

    values = _typed_values(proto)[:count]
    if len(values) < count:
        padded = np.empty(count, dtype)
        padded[: len(values)] = values
        padded[len(values) :] = values[-1:] if len(values) else b"" if dtype.hasobject else 0
        values = padded
    return values.reshape(shape)


def _typed_values(proto: tensor_pb2.TensorProto) -> Tensor:
    dtype, (_, field, stored) = numpy_type(proto.dtype), _TYPES[proto.dtype]
    values = getattr(proto, field)
    if dtype.hasobject:
        return np.fromiter(values, object, len(values))
    # The cast comes second so that narrow integers wrap, as they do in TensorFlow.
    wide = np.int32 if field in ("int_val", "half_val") else stored or dtype
    array = np.asarray(values, wide).astype(stored or dtype, copy=False)
    if array.nbytes % dtype.itemsize:
        raise InvalidArgument("tensor parsing error: complex values come in pairs")
    return array.view(dtype)


def fill(proto: tensor_pb2.TensorProto, array: Tensor, as_content: bool = False) -> None:
    """Write the array into an empty message. Strings always go in their typed field."""
    code = _CODES.get(array.dtype) or (types_pb2.DT_BFLOAT16 if array.dtype.name == "bfloat16" else None)
    if code is None:
        raise InvalidArgument(f"TensorFlow has no type for arrays of {array.dtype}")
    proto.dtype = code
    proto.tensor_shape.SetInParent()
    for size in array.shape:
        proto.tensor_shape.dim.add(size=size)
    _, field, stored = _TYPES[code]
    if as_content and not array.dtype.hasobject:
        proto.tensor_content = array.tobytes()
        return
    values = array.ravel()
    try:
        getattr(proto, field).extend((values.view(stored) if stored else values).tolist())
    except TypeError as error:
        raise InvalidArgument(f"A string tensor must hold bytes: {error}") from None
