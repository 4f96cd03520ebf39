"""NumPy's .npy and .npz files, and whatever else needs arrays."""

import dataclasses
import io
import math
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from mms.core.errors import BadRequest, Error, TooLarge
from mms.core.signature import Signature, Tensor, Tensors, TensorSpec
from mms.ipc.messages import Response
from mms.payloads.call import Call, Document, Instances, Target
from mms.payloads.media import NPY, NPZ, MediaType
from mms.payloads.shapes import fits
from mms.tensors.json_decoding import is_base64, to_bytes
from mms.tensors.json_encoding import encode_predictions
from mms.tensors.json_parsing import parse
from mms.tensors.json_predict import decode_inputs

_HEADER_READERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}
_MAX_INFLATED_BYTES = 100 * 2**20


def decode(body: bytes, media: MediaType, target: Target) -> Tensors:
    target.require_predict("arrays")
    specs = target.signature().inputs
    files = _unzip(body) if body.startswith(b"PK") else {"": body}
    if len(files) == len(specs) == 1:
        files = dict(zip(specs, files.values(), strict=True))
    if files.keys() != specs.keys():
        raise BadRequest(f"The model needs an .npz file with an array for each input: {sorted(specs)}")
    return {name: _adapt(_read(data), name, specs[name]) for name, data in files.items()}


def join(calls: list[Call], name: str, signature: Signature) -> Tensor:
    """One input's tensor, from calls that each hold some of its rows."""
    alone = dataclasses.replace(signature, inputs={name: signature.inputs[name]})
    tensors = [_inputs(call, alone)[name] for call in calls]
    try:
        return tensors[0] if len(tensors) == 1 else np.concatenate(tensors)
    except ValueError as error:
        raise BadRequest(f"The values for input {name} cannot be joined: {error}") from None


def to_json(outputs: Tensors) -> bytes:
    """`predictions` if the outputs have rows in common, and otherwise `outputs`."""
    lengths = {tensor.shape[:1] for tensor in outputs.values()}
    widened = {name: _widen(tensor) for name, tensor in outputs.items()}
    return encode_predictions(widened, rows=len(lengths) == 1 and () not in lengths, exact=False)


def to_predictions(outputs: Tensors) -> bytes:
    """The reply to `instances`, which refuses outputs that have no rows in common."""
    return encode_predictions(outputs, rows=True, exact=False)


def from_json(columns: dict[str, Any], specs: Mapping[str, TensorSpec]) -> Tensors:
    """The arrays of a parsed reply. Without `specs`, the values give the types."""
    tensors = {}
    for name, values in columns.items():
        spec = next(iter(specs.values())) if len(specs) == 1 else specs.get(name)
        tensor = np.array(values, object)
        kinds = set(map(type, tensor.flat))
        if kinds <= {bool, int, float} and not (spec and spec.dtype == "string"):
            tensors[name] = tensor.astype(spec.dtype) if spec else np.array(values)
        elif all(type(item) is str or is_base64(item) for item in tensor.flat):
            tensors[name] = _objects(list(map(to_bytes, tensor.flat)), tensor.shape)
        else:
            raise Error("This reply is not an array of one type. Ask for JSON or CSV.", 406)
    return tensors


def encode(outputs: Tensors, media_type: str) -> Response:
    """Several outputs make an .npz file, whichever type was asked for."""
    if media_type == NPY and len(outputs) == 1:
        return Response(_write(*outputs.values()), NPY)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, tensor in outputs.items():
            archive.writestr(f"{name or 'arr_0'}.npy", _write(tensor))
    return Response(buffer.getvalue(), NPZ)


def _inputs(call: Call, signature: Signature) -> Tensors:
    if isinstance(call, Document):
        return decode_inputs(parse(call.body), signature)
    return call.tensors if isinstance(call, Instances) else call


def _unzip(body: bytes) -> dict[str, bytes]:
    limit = max(len(body), _MAX_INFLATED_BYTES)
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            members = archive.infolist()
            if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
                raise ValueError("NumPy does not use this compression")
            if sum(each.file_size for each in members) <= limit:
                # A bounded read, because an unbounded one inflates everything before it checks the size.
                return {
                    each.filename.removesuffix(".npy"): archive.open(each).read(each.file_size)
                    for each in members
                }
    except Exception as error:  # zipfile and zlib have no common base
        raise BadRequest(f"The body is not a valid .npz file: {error}") from None
    raise TooLarge(f"The .npz file inflates to more than {limit} bytes")


def _read(data: bytes) -> Tensor:
    """A view of `data`, so that no header can claim memory that the body does not fill."""
    stream = io.BytesIO(data)
    try:
        major, _ = np.lib.format.read_magic(stream)
        shape, fortran_order, dtype = _HEADER_READERS[min(major, 2)](stream)
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded. Save numbers or strings")
        expected, actual = math.prod(shape) * dtype.itemsize, len(data) - stream.tell()
        if expected != actual or not expected:
            raise ValueError(f"{dtype} of shape {list(shape)} takes {expected} bytes, and it has {actual}")
        return np.frombuffer(data, dtype, offset=stream.tell()).reshape(
            shape, order="F" if fortran_order else "C"
        )
    except Exception as error:  # the header is a Python literal, and its parser raises many kinds
        raise BadRequest(f"The .npy file cannot be used: {error!s:.300}") from None


def _adapt(array: Tensor, name: str, spec: TensorSpec) -> Tensor:
    if not fits(array.shape, spec.shape) and fits((1, *array.shape), spec.shape):
        array = array[np.newaxis]
    try:
        return _cast(array, spec.dtype)
    except (TypeError, ValueError):
        raise BadRequest(
            f"Input {name} is {spec.dtype}, which cannot hold the values of this {array.dtype} array"
        ) from None


def _cast(array: Tensor, dtype: str) -> Tensor:
    """Floats may round, as they do when read from text. Nothing else may change."""
    if array.dtype.kind not in ("SU" if dtype == "string" else "biufc" if "complex" in dtype else "biuf"):
        raise TypeError
    if dtype == "string":
        items = array.ravel().tolist()
        return _objects([item.encode() for item in items] if array.dtype.kind == "U" else items, array.shape)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype, order="C", copy=False)
    if not np.can_cast(array.dtype, cast.dtype):
        kept = cast == array if cast.dtype.kind in "biu" else np.isfinite(cast) == np.isfinite(array)
        if not np.all(kept):
            raise ValueError
    return cast


def _write(tensor: Tensor) -> bytes:
    if tensor.dtype == object:
        items = tensor.ravel().tolist()
        try:
            tensor = np.array([item.decode() for item in items], str).reshape(tensor.shape)
        except UnicodeDecodeError:
            tensor = np.array(items, bytes).reshape(tensor.shape)
    buffer = io.BytesIO()
    np.save(buffer, _widen(tensor) if tensor.dtype.name == "bfloat16" else tensor, allow_pickle=False)
    return buffer.getvalue()


def _widen(tensor: Tensor) -> Tensor:
    return tensor.astype(np.float32) if tensor.dtype.name in ("float16", "bfloat16") else tensor


def _objects(items: list[bytes], shape: tuple[int, ...]) -> Tensor:
    return np.fromiter(items, object, len(items)).reshape(shape)
