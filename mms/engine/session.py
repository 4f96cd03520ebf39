"""A SavedModel loaded into a TensorFlow session, and calls into it."""

import ctypes
import math
import os
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.core.signature import Tensor, Tensors
from mms.engine import capi
from mms.engine.flags import Flags
from mms.protocols.tf_serving.protos import config_pb2
from mms.protocols.tf_serving.tensor_proto import SUPPORTED, numpy_type, type_name, value_type
from mms.system import processes

_CALLING_THREAD = -1
_MAX_REUSED_BYTES = 4096


class Session:
    """It is safe to use from many threads, and is freed with its last reference."""

    def __init__(self, path: str, tags: set[str], flags: Flags, *, is_small: bool) -> None:
        tf = capi.library()
        intra, inter = flags.parallelism()
        threads = inter or (_CALLING_THREAD if is_small else processes.threads_under_quota())
        # TensorFlow cannot time out a graph that runs on the calling thread.
        self.interruptible = threads >= 0
        config = config_pb2.ConfigProto(
            intra_op_parallelism_threads=intra or processes.threads_under_quota(),
            inter_op_parallelism_threads=threads,
            allow_soft_placement=True,
            gpu_options={
                "allow_growth": True,
                "per_process_gpu_memory_fraction": flags.per_process_gpu_memory_fraction,
            },
        ).SerializeToString()
        names = (ctypes.c_char_p * len(tags))(*(tag.encode() for tag in tags))
        settings = tf.TF_NewSessionOptions()
        self._graph = tf.TF_NewGraph()
        try:
            capi.checked(tf.TF_SetConfig, settings, config, len(config))
            self.handle = capi.checked(
                tf.TF_LoadSessionFromSavedModel,
                settings,
                None,
                os.fsencode(path),
                names,
                len(names),
                self._graph,
                None,
            )
        except StatusError:
            tf.TF_DeleteGraph(self._graph)
            raise
        finally:
            tf.TF_DeleteSessionOptions(settings)
        # It is not freed at exit, when other threads may still be running the graph.
        weakref.finalize(self, _free, self.handle, self._graph).atexit = False

    def has_gpu(self) -> bool:
        tf = capi.library()
        devices = capi.checked(tf.TF_SessionListDevices, self.handle)
        try:
            indices = range(tf.TF_DeviceListCount(devices))
            return any(capi.checked(tf.TF_DeviceListType, devices, index) == b"GPU" for index in indices)
        finally:
            tf.TF_DeleteDeviceList(devices)

    def find(self, name: str) -> tuple[capi.Output, int]:
        """A tensor of the graph and its type. TensorFlow would crash on one that does not exist."""
        tf = capi.library()
        node, _, suffix = name.partition(":")
        operation = tf.TF_GraphOperationByName(self._graph, node.encode())
        index = int(suffix or 0) if not suffix or suffix.isdecimal() else -1
        if not operation or not 0 <= index < tf.TF_OperationNumOutputs(operation):
            raise InvalidArgument(
                f"The signature names the tensor '{name}', which was not found in the graph"
            )
        output = capi.Output(operation, index)
        code = value_type(tf.TF_OperationOutputType(output))
        if code not in SUPPORTED:
            raise StatusError(
                Code.UNIMPLEMENTED, f"The tensor '{name}' has the unsupported type {type_name(code)}"
            )
        return output, code


def _free(session: int, graph: int) -> None:
    tf = capi.library()
    capi.checked(tf.TF_CloseSession, session)
    capi.checked(tf.TF_DeleteSession, session)
    tf.TF_DeleteGraph(graph)
    capi.trim_heap()


class _Frame:
    """What one run needs from the C side. Reusing it saves a third of the time of a tiny graph."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self._tf = capi.library()
        self.status = self._tf.TF_NewStatus()
        self.fed = (ctypes.c_void_p * inputs)()
        self.fetched = (ctypes.c_void_p * outputs)()
        self._reused: dict[int, Tensor] = {}  # The memory of small inputs is reused, by position.
        self._temporary: list[int] = []  # The inputs at these positions are freed after each run.

    def __del__(self) -> None:
        for tensor in self.fed:
            self._tf.TF_DeleteTensor(tensor)
        self._tf.TF_DeleteStatus(self.status)

    def feed(self, index: int, array: Tensor, code: int) -> None:
        """Copy an input, because a graph may keep it, and NumPy seldom aligns memory as TensorFlow needs."""
        memory = self._reused.get(index)
        if memory is None or memory.shape != array.shape or not self._tf.TF_TensorMaybeMove(self.fed[index]):
            self._drop(index)
            if array.dtype.hasobject:
                self.fed[index] = capi.string_tensor(array)
                self._temporary.append(index)
                return
            self.fed[index], memory = capi.allocate(array.shape, code)
            if array.nbytes <= _MAX_REUSED_BYTES:
                self._reused[index] = memory
            else:
                self._temporary.append(index)
        memory[...] = array

    def drop_temporary_inputs(self) -> None:
        while self._temporary:
            self._drop(self._temporary.pop())

    def _drop(self, index: int) -> None:
        self._reused.pop(index, None)
        self._tf.TF_DeleteTensor(self.fed[index])
        self.fed[index] = None


class Call:
    """One set of feeds and fetches, each a mapping from alias to tensor name, resolved once."""

    def __init__(self, session: Session, feeds: Mapping[str, str], fetches: Mapping[str, str]) -> None:
        self._session = session
        inputs = {alias: session.find(name) for alias, name in feeds.items()}
        self._inputs = [(alias, code, numpy_type(code)) for alias, (_, code) in inputs.items()]
        outputs = {alias: session.find(name) for alias, name in fetches.items()}
        self._outputs = [(alias, numpy_type(code)) for alias, (_, code) in outputs.items()]
        self._feeds = _array([output for output, _ in inputs.values()])
        self._fetches = _array([output for output, _ in outputs.values()])
        self._idle: list[_Frame] = []
        self._tf = capi.library()

    def run(self, inputs: Tensors, deadline: float | None) -> Tensors:
        """Run the graph on exactly the feeds' aliases. Types must match; shapes are left to the kernels."""
        tf = self._tf
        run_options = None
        if deadline is not None:
            if (left_s := deadline - time.monotonic()) <= 0:
                raise _timed_out()
            if self._session.interruptible:
                run_options = _run_options(left_s)
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(len(self._inputs), len(self._outputs))
        try:
            for index, (alias, code, dtype) in enumerate(self._inputs):
                array = inputs[alias]
                if array.dtype != dtype:
                    given = "string" if array.dtype.hasobject else array.dtype
                    raise InvalidArgument(f"Expects input {alias} to be {type_name(code)}, not {given}")
                frame.feed(index, array, code)
            tf.TF_SessionRun(
                self._session.handle, run_options,
                self._feeds, frame.fed, len(self._inputs),
                self._fetches, frame.fetched, len(self._outputs),
                None, 0, None,  # There are no targets and no run metadata.
                frame.status,
            )  # fmt: skip
            if tf.TF_GetCode(frame.status):
                raise capi.error_of(frame.status)
            fetched: list[Any] = frame.fetched[:]
        finally:
            frame.drop_temporary_inputs()
            self._idle.append(frame)

        outputs = {}
        try:
            if deadline is not None and time.monotonic() >= deadline:
                raise _timed_out()
            for alias, dtype in self._outputs:
                outputs[alias] = capi.take_array(fetched.pop(0), dtype)
        finally:
            for tensor in fetched:
                tf.TF_DeleteTensor(tensor)
        return outputs


def _run_options(timeout_s: float) -> object:
    timeout_ms = math.ceil(min(timeout_s, 1e6) * 1000)  # A far deadline would overflow TensorFlow's clock.
    message = config_pb2.RunOptions(timeout_in_ms=timeout_ms).SerializeToString()
    return ctypes.byref(capi.Buffer(message, len(message)))


def _array(outputs: Sequence[capi.Output]) -> "ctypes.Array[capi.Output]":
    return (capi.Output * len(outputs))(*outputs)


def _timed_out() -> StatusError:
    return StatusError(Code.DEADLINE_EXCEEDED, "Timed out waiting for the graph to run")
