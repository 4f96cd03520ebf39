"""One ONNX Runtime session, as a signature of plain tensors."""

import functools
import re
import time
from typing import Any

import numpy as np

from mms.core.errors import Code, Error, InvalidArgument, StatusError
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensor, Tensors, TensorSpec, find_signature
from mms.instance.runtimes import onnx
from mms.instance.runtimes.watchdog import Watchdog
from mms.tensors.batching import Batcher, BatchPolicy

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {f"tensor({name})": name for name in ("bool", "string", *_INTEGERS)} | {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(float16)": "float32",  # converted here, because TF Serving's JSON has no half floats
}
_ZIP_MAP = re.compile(r"seq\(map\(\w+,tensor\(float\)\)\)")  # a scikit-learn classifier's probabilities
_ONLY_FATAL = 4


class Graph:
    """Thread-safe."""

    def __init__(self, session: Any, policy: BatchPolicy | None, watchdog: Watchdog) -> None:
        self._session, self._watchdog = session, watchdog
        self._new_options = onnx.library().RunOptions
        inputs, unfit_inputs = _specs(session.get_inputs(), zip_maps=False)
        outputs, unfit_outputs = _specs(session.get_outputs(), zip_maps=True)
        if unfit_inputs or not outputs:
            raise Error(
                f"only tensors can be served, but {unfit_inputs or unfit_outputs}; use a Python handler"
            )
        if unfit_outputs:
            print(f"Replies leave out what is not a tensor: {unfit_outputs}")
        self.signatures = {DEFAULT_SIGNATURE: Signature(DEFAULT_SIGNATURE, inputs, outputs)}
        self._outputs = list(outputs)
        self._halves = {each.name for each in session.get_inputs() if each.type == "tensor(float16)"}
        # A graph with a fixed first dimension would refuse every merged batch.
        stacks = inputs and all(spec.shape is None or spec.shape[0] == -1 for spec in inputs.values())
        if policy and not stacks:
            print("batch_size has no effect, because an input's first dimension is fixed")
        self._submit = Batcher(policy, self._compute).submit if policy and stacks else self._compute

    def run(self, signature_name: str, inputs: Tensors, deadline: float | None) -> Tensors:
        find_signature(self.signatures, signature_name)
        return self._submit(inputs, deadline)

    def _compute(self, inputs: Tensors, deadline: float | None) -> Tensors:
        if deadline is not None and deadline <= time.monotonic():
            raise _late()
        feeds = {name: self._feed(name, tensor) for name, tensor in inputs.items()}
        options = self._new_options()
        options.log_severity_level = _ONLY_FATAL  # the caller is told of a failure
        try:
            # It stops between nodes. The supervisor deals with one node that overruns.
            with self._watchdog.watch(deadline, functools.partial(setattr, options, "terminate", True)):
                values = self._session.run(self._outputs, feeds, options)
        except Exception as error:  # its exceptions share no base class
            raise _late() if options.terminate else _explain(error) from None
        return dict(zip(self._outputs, map(_to_tensor, values), strict=True))

    def _feed(self, name: str, tensor: Tensor) -> Tensor:
        if name in self._halves:
            return tensor.astype(np.float16)
        if not tensor.dtype.hasobject:
            return tensor
        try:  # given bytes, it would take their repr
            return np.array([each.decode() for each in tensor.flat], object).reshape(tensor.shape)
        except UnicodeDecodeError:
            raise InvalidArgument(f"Input {name} is not UTF-8, as ONNX strings must be") from None


def _specs(ports: list[Any], *, zip_maps: bool) -> tuple[dict[str, TensorSpec], str]:
    """Those that can be served, and a description of the others."""
    specs, unfit = {}, []
    for port in sorted(ports, key=lambda port: port.name):
        if port.type in _DTYPES:
            shape = tuple(size if isinstance(size, int) else -1 for size in port.shape)
            specs[port.name] = TensorSpec(_DTYPES[port.type], shape or None)  # no rank reads as a scalar
        elif zip_maps and _ZIP_MAP.fullmatch(port.type):
            specs[port.name] = TensorSpec("float32", (-1, -1))
        else:
            unfit.append(f"{port.name} is a {port.type}")
    return specs, ", ".join(unfit)


def _to_tensor(value: Any) -> Tensor:
    if isinstance(value, list):
        return np.array([[row[label] for label in sorted(row)] for row in value], np.float32)
    if value.dtype.hasobject:
        return np.array([each.encode() for each in value.flat], object).reshape(value.shape)
    # By name, because its int64 is NumPy's longlong, whose scalars orjson refuses.
    tensor: Tensor = value.astype("float32") if value.dtype == np.float16 else value.view(value.dtype.name)
    return tensor


def _late() -> StatusError:
    return StatusError(Code.DEADLINE_EXCEEDED, "Timed out waiting for the graph to run")


def _explain(error: Exception) -> StatusError:
    text = " ".join(str(error).split())
    if onnx.is_out_of_memory(error):
        return StatusError(Code.RESOURCE_EXHAUSTED, text)
    # A node that gets shapes which do not fit reports a general failure, so only the device's are ours.
    if re.search(r"EP_FAIL|NOT_IMPLEMENTED|(CUDA|CUDNN|CUBLAS) (failure|error)", text):
        return StatusError(Code.INTERNAL, text)
    return InvalidArgument(text)
