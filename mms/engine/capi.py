"""TensorFlow's C API, from the libraries in its wheel: prototypes, statuses, buffers and tensors."""

import ctypes
import functools
import importlib.util
import math
import weakref
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from mms.core.errors import Code, StatusError
from mms.core.signature import Tensor
from mms.protocols.tf_serving import tensor_proto
from mms.protocols.tf_serving.protos import tensor_pb2, types_pb2


class Buffer(ctypes.Structure):
    """A TF_Buffer. One made from `bytes` keeps them alive."""

    _fields_ = (("data", c_char_p), ("length", c_size_t), ("deallocator", c_void_p))


class Output(ctypes.Structure):
    """A TF_Output, which is one tensor of a graph."""

    _fields_ = (("operation", c_void_p), ("index", c_int))


_P = c_void_p
_BUFFER = POINTER(Buffer)

# Each prototype is the result and then the arguments. These calls keep the GIL, because under load
# getting it back costs far more than they do.
_NON_BLOCKING: dict[str, tuple[Any, ...]] = {
    "TF_Version": (c_char_p,),
    "TF_NewStatus": (_P,),
    "TF_DeleteStatus": (None, _P),
    "TF_GetCode": (c_int, _P),
    "TF_Message": (c_char_p, _P),
    "TF_NewBuffer": (_BUFFER,),
    "TF_DeleteBuffer": (None, _BUFFER),
    "TF_GetAllOpList": (_BUFFER,),
    "TF_GetAllRegisteredKernels": (_BUFFER, _P),
    "TF_NewSessionOptions": (_P,),
    "TF_SetConfig": (None, _P, c_char_p, c_size_t, _P),
    "TF_DeleteSessionOptions": (None, _P),
    "TF_NewGraph": (_P,),
    "TF_GraphGetOpDef": (None, _P, c_char_p, _BUFFER, _P),
    "TF_GraphOperationByName": (_P, _P, c_char_p),
    "TF_OperationNumOutputs": (c_int, _P),
    "TF_OperationOutputType": (c_int, Output),
    "TF_SessionListDevices": (_P, _P, _P),
    "TF_DeviceListCount": (c_int, _P),
    "TF_DeviceListType": (c_char_p, _P, c_int, _P),
    "TF_DeleteDeviceList": (None, _P),
    "TF_AllocateTensor": (_P, c_int, _P, c_int, c_size_t),
    "TF_TensorFromProto": (None, _BUFFER, _P, _P),
    "TF_TensorMaybeMove": (_P, _P),  # It gives null if anything, such as a variable, shares the memory.
    "TF_DeleteTensor": (None, _P),
    "TF_NumDims": (c_int, _P),
    "TF_Dim": (c_int64, _P, c_int),
    "TF_TensorData": (_P, _P),
    "TF_StringGetDataPointer": (_P, _P),
    "TF_StringGetSize": (c_size_t, _P),
}
_BLOCKING: dict[str, tuple[Any, ...]] = {
    "TF_LoadLibrary": (_P, c_char_p, _P),
    "TF_LoadSessionFromSavedModel": (_P, _P, _P, c_char_p, _P, c_int, _P, _P, _P),
    "TF_SessionRun": (None, _P, _P, _P, _P, c_int, _P, _P, c_int, _P, c_int, _P, _P),
    "TF_CloseSession": (None, _P, _P),
    "TF_DeleteSession": (None, _P, _P),
    "TF_DeleteGraph": (None, _P),
}

_LIBRARY_NAMES = ("libtensorflow_cc.so.2", "libtensorflow_cc.2.dylib")
_REGISTER_XLA_KERNELS = "_ZN10tensorflow13XlaOpRegistry26RegisterCompilationKernelsEv"
_STRING_BYTES = 24  # This is sizeof(TF_TString).
_ADOPT_BYTES = 1 << 16  # Below this, copying an output is cheaper than taking over its memory.
_PYBUF_WRITE = 0x200
_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_ssize_t, c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def _library_path() -> str:
    spec = importlib.util.find_spec("tensorflow")
    folders = spec.submodule_search_locations if spec else None
    paths = [Path(folder, name) for folder in folders or () for name in _LIBRARY_NAMES]
    path = next((str(path) for path in paths if path.exists()), None)
    if path is None:
        raise StatusError(
            Code.FAILED_PRECONDITION, "TensorFlow's library was not found: pip install tensorflow"
        )
    return path


@functools.cache
def library() -> SimpleNamespace:
    """The C functions by name. The first call loads TensorFlow, which starts no thread."""
    path = _library_path()
    functions = SimpleNamespace()
    for handle, prototypes in ((ctypes.CDLL(path), _BLOCKING), (ctypes.PyDLL(path), _NON_BLOCKING)):
        for name, (result, *arguments) in prototypes.items():
            function = handle[name]
            function.restype, function.argtypes = result, arguments
            setattr(functions, name, function)
    return functions


def version() -> str:
    return str(library().TF_Version().decode())


def checked(function: Any, *arguments: Any) -> Any:
    """Call a function whose last parameter is a TF_Status, and raise that as a StatusError."""
    tf = library()
    status = tf.TF_NewStatus()
    try:
        result = function(*arguments, status)
        if tf.TF_GetCode(status):
            raise error_of(status)
        return result
    finally:
        tf.TF_DeleteStatus(status)


def error_of(status: int) -> StatusError:
    tf = library()
    return StatusError(Code(tf.TF_GetCode(status)), tf.TF_Message(status).decode(errors="backslashreplace"))


def fill_registries() -> None:
    """Make TensorFlow build its lazy tables of ops and kernels now, so that forked processes share them."""
    tf = library()
    # Otherwise the first session does this, at 30 MiB a process. It is C++, so a release may lack it.
    if register := getattr(ctypes.CDLL(_library_path()), _REGISTER_XLA_KERNELS, None):
        register()
    tf.TF_DeleteBuffer(tf.TF_GetAllOpList())
    tf.TF_DeleteBuffer(checked(tf.TF_GetAllRegisteredKernels))


def unregistered(ops: set[str]) -> set[str]:
    """Those of the ops that TensorFlow does not know."""
    tf = library()
    graph = tf.TF_NewGraph()
    missing = set()
    for op in ops:
        definition = tf.TF_NewBuffer()
        try:
            checked(tf.TF_GraphGetOpDef, graph, op.encode(), definition)
        except StatusError:
            missing.add(op)
        tf.TF_DeleteBuffer(definition)
    tf.TF_DeleteGraph(graph)
    return missing


def allocate(shape: tuple[int, ...], code: int) -> tuple[int, Tensor]:
    """A numeric TF_Tensor, which the caller deletes, and an array on its memory."""
    tf = library()
    dtype = tensor_proto.numpy_type(code)
    size = math.prod(shape) * dtype.itemsize
    tensor = tf.TF_AllocateTensor(code, (c_int64 * len(shape))(*shape), len(shape), size)
    if not size:
        return tensor, np.empty(shape, dtype)
    data = tensor and tf.TF_TensorData(tensor)
    if not data:
        tf.TF_DeleteTensor(tensor)
        raise StatusError(Code.RESOURCE_EXHAUSTED, f"OOM when allocating an input of shape {list(shape)}")
    return tensor, np.ndarray(shape, dtype, _memory_at(data, size, _PYBUF_WRITE))


def string_tensor(array: Tensor) -> int:
    """A TF_Tensor with a copy of the strings, which the caller deletes."""
    # Only a tensor parsed from a message owns its strings. Those set with TF_StringCopy are never freed.
    tf = library()
    proto = tensor_pb2.TensorProto()
    tensor_proto.fill(proto, array)
    message = proto.SerializeToString()
    tensor: int = tf.TF_AllocateTensor(types_pb2.DT_UINT8, None, 0, 1)
    try:
        checked(tf.TF_TensorFromProto, Buffer(message, len(message)), tensor)
    except StatusError:
        tf.TF_DeleteTensor(tensor)
        raise
    return tensor


def take_array(tensor: int, dtype: np.dtype[Any]) -> Tensor:
    """Turn a TF_Tensor into an array that shares no memory with the graph. The caller gives up the tensor."""
    tf = library()
    adopted = False
    try:
        shape = [tf.TF_Dim(tensor, axis) for axis in range(tf.TF_NumDims(tensor))]
        count = math.prod(shape)
        if not count:
            return np.empty(shape, dtype)
        data = tf.TF_TensorData(tensor)
        if dtype.hasobject:
            strings = (
                ctypes.string_at(tf.TF_StringGetDataPointer(string), tf.TF_StringGetSize(string))
                for string in range(data, data + count * _STRING_BYTES, _STRING_BYTES)
            )
            return np.fromiter(strings, object, count).reshape(shape)
        size = count * dtype.itemsize
        array: Tensor = np.ndarray(shape, dtype, _memory_at(data, size, _PYBUF_WRITE))
        if size < _ADOPT_BYTES or not tf.TF_TensorMaybeMove(tensor):
            return array.copy()
        weakref.finalize(array, tf.TF_DeleteTensor, tensor).atexit = False
        adopted = True
        return array
    finally:
        if not adopted:
            tf.TF_DeleteTensor(tensor)


def trim_heap() -> None:
    """Give freed memory back to the system, where the C library can."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
