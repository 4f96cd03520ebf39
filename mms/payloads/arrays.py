"""NumPy's .npy and .npz files, and whatever else needs arrays."""

import base64
import dataclasses
import io
import math
import sys
import zipfile
from typing import Any

import numpy as np
import orjson

from mms.core.errors import BadRequest, TooLarge
from mms.core.signature import Batch, Signature, Tensor, Tensors, TensorSpec
from mms.ipc.messages import Response
from mms.payloads.call import Call, Document, Target
from mms.payloads.media import NPY, NPZ, MediaType
from mms.payloads.shapes import fits
from mms.tensors.json_encoding import to_writable
from mms.tensors.json_parsing import parse
from mms.tensors.json_predict import decode_inputs

_HEADER_READERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}
_MAX_INFLATED_BYTES = 100 * 2**20


def decode(body: bytes, media: MediaType, target: Target) -> Batch:
    target.require_predict("arrays")
    files = unzip(body) if body.startswith(b"PK") else {"": body}
    if len(files) == len(target.signature().inputs) == 1:
        files = dict(zip(target.signature().inputs, files.values(), strict=True))
    specs = (signature := target.signature().including(files)).inputs
    if specs.keys() - files.keys() or not signature.ignores(files.keys() - specs.keys()):
        raise BadRequest(f"The model needs an .npz file with an array for each input: {sorted(specs)}")
    return Batch({name: _adapt(read(files[name]), name, spec) for name, spec in specs.items()})


def join(calls: list[Call], name: str, signature: Signature) -> Tensor:
    """One input's tensor, from calls that each hold some of its rows."""
    alone = dataclasses.replace(signature, inputs={name: signature.inputs[name]}, optional={})
    parts = [
        decode_inputs(parse(each.body), alone) if isinstance(each, Document) else each.tensors
        for each in calls
    ]
    try:
        return concatenate(parts)[name]
    except ValueError as error:
        raise BadRequest(f"The values for input {name} cannot be joined: {error}") from None


def concatenate(parts: list[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def to_file(outputs: Tensors, media_type: str) -> Response:
    """Several outputs make an .npz file, whichever type was asked for."""
    if media_type == NPY and len(outputs) == 1:
        return Response(write(*outputs.values()), NPY)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, tensor in outputs.items():
            archive.writestr(f"{name}.npy", write(tensor))
    return Response(buffer.getvalue(), NPZ)


def to_fields(name: str, tensor: Tensor) -> Tensor:
    """The text of each value for CSV, with the digits and the base64 that JSON would have."""
    flat = widen(tensor).ravel()
    if flat.dtype.hasobject:
        texts = list(map(base64.b64encode, flat)) if name.endswith("_bytes") else flat.tolist()
    else:
        writable = to_writable(flat, False, name, with_nan=not np.isfinite(flat).all())
        texts = orjson.dumps(writable, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")[: flat.size]
    return _objects([each.decode(errors="surrogateescape") for each in texts], tensor.shape)


def unzip(body: bytes) -> dict[str, bytes]:
    limit = max(len(body), _MAX_INFLATED_BYTES)
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            members = archive.infolist()
            if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
                raise ValueError("NumPy does not use this compression")
            if sum(each.file_size for each in members) <= limit:
                # The read is bounded, because an unbounded one inflates everything before it checks the size.
                return {
                    each.filename.removesuffix(".npy"): archive.open(each).read(each.file_size)
                    for each in members
                }
    except Exception as error:  # The errors of zipfile and zlib have no common base.
        raise BadRequest(f"The body is not a valid .npz file: {error}") from None
    raise TooLarge(f"The .npz file inflates to more than {limit} bytes")


def read(data: bytes) -> Tensor:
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
        flat = np.frombuffer(data, dtype, offset=stream.tell())
        if dtype.kind == "U" and flat.view(f"{dtype.byteorder}u4").max() > sys.maxunicode:
            raise ValueError("it has a character that is not in Unicode")
        return flat.reshape(shape, order="F" if fortran_order else "C")
    except Exception as error:  # The header is a Python literal, and its parser raises many kinds.
        raise BadRequest(f"The .npy file cannot be used: {error!s:.300}") from None


def _adapt(array: Tensor, name: str, spec: TensorSpec) -> Tensor:
    if not fits(array.shape, spec.shape) and fits((1, *array.shape), spec.shape):
        array = array[np.newaxis]
    return cast(array, name, spec.dtype)


def cast(array: Tensor, name: str, dtype: str) -> Tensor:
    try:
        return _cast(array, dtype)
    except (TypeError, ValueError):
        raise BadRequest(
            f"Input {name} is {dtype}, which cannot hold the values of this {array.dtype} array"
        ) from None


def _cast(array: Tensor, dtype: str) -> Tensor:
    """Floats may round, as they do when read from text. Nothing else may change."""
    if array.dtype.kind in "biuf" and array.dtype.type is getattr(np, dtype, None) and array.dtype.isnative:
        return np.asarray(array, order="C")
    if array.dtype.kind not in ("SU" if dtype == "string" else "biufc" if "complex" in dtype else "biuf"):
        raise TypeError
    if dtype == "string":
        items = array.ravel().tolist()
        return _objects([item.encode() for item in items] if array.dtype.kind == "U" else items, array.shape)
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C", copy=False)
    if not np.can_cast(array.dtype, result.dtype):
        kept = result == array if result.dtype.kind in "biu" else np.isfinite(result) == np.isfinite(array)
        if array.dtype.kind == "f" and result.dtype.kind in "iu":  # A cast may saturate, and round back.
            kept &= array.astype(np.float64) < float(np.iinfo(result.dtype).max + 1)
        if not np.all(kept):
            raise ValueError
    return result


def write(tensor: Tensor) -> bytes:
    if tensor.dtype == object:
        items = tensor.ravel().tolist()
        try:
            tensor = np.array([item.decode() for item in items], str).reshape(tensor.shape)
        except UnicodeDecodeError:
            tensor = np.array(items, bytes).reshape(tensor.shape)
    buffer = io.BytesIO()
    np.save(buffer, widen(tensor) if tensor.dtype.name == "bfloat16" else tensor, allow_pickle=False)
    return buffer.getvalue()


def widen(tensor: Tensor) -> Tensor:
    # The size is asked first, because NumPy takes microseconds to make a dtype's name.
    is_half = tensor.itemsize == 2 and tensor.dtype.name in ("float16", "bfloat16")
    return tensor.astype(np.float32) if is_half else tensor


def _objects(items: list[Any], shape: tuple[int, ...]) -> Tensor:
    return np.fromiter(items, object, len(items)).reshape(shape)
