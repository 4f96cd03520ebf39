"""ONNX files, on ONNX Runtime."""

import contextlib
import functools
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mms.core.errors import Code, Error, InvalidArgument, StatusError
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensor, Tensors, TensorSpec
from mms.instance import gpu
from mms.instance.runtimes.watchdog import Watchdog
from mms.ipc.plan import InstanceSpec
from mms.loading import external_data
from mms.system import processes
from mms.tensors.json_decoding import to_floats

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_NO_MEMORY = ("Failed to allocate memory", "bad_alloc", "out of memory")
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {f"tensor({name})": name for name in ("bool", "string", *_INTEGERS)} | {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(float16)": "float32",  # It is converted here, because TF Serving's JSON has no half floats.
}
_ZIP_MAP = re.compile(r"seq\(map\(\w+,tensor\(float\)\)\)")  # scikit-learn's classifiers give this type.
_ONLY_FATAL = 4


def preload() -> None:
    with contextlib.suppress(Error):  # Each load then fails with the message.
        library()


def load(path: str, spec: InstanceSpec) -> "Graph":
    return Graph(open_session(path, spec))


class Graph:
    """One session, as a signature of plain tensors."""

    def __init__(self, session: Any) -> None:
        self._session, self._watchdog = session, Watchdog()
        self._new_options = library().RunOptions
        inputs, unfit_inputs = _specs(session.get_inputs(), zip_maps=False)
        outputs, unfit_outputs = _specs(session.get_outputs(), zip_maps=True)
        if unfit_inputs or not outputs:
            raise Error(
                f"only tensors can be served, but {unfit_inputs or unfit_outputs}; use a Python handler"
            )
        if unfit_outputs:
            print(f"Replies leave out what is not a tensor: {unfit_outputs}")
        ports = session.get_overridable_initializers()
        optional, _ = _specs(ports, zip_maps=False)
        self.signatures = {
            DEFAULT_SIGNATURE: Signature(DEFAULT_SIGNATURE, inputs, outputs, optional=optional)
        }
        self._halves = {
            each.name for each in (*session.get_inputs(), *ports) if each.type == "tensor(float16)"
        }

    def fault(self) -> str | None:
        return None  # ONNX Runtime finds every kernel as it opens a session.

    def batching_obstacle(self, signature: str) -> str | None:
        inputs = self.signatures[signature].inputs
        fixed = next((name for name, spec in inputs.items() if spec.shape and spec.shape[0] != -1), None)
        return fixed and f"the first dimension of input {fixed} is fixed"

    def run(self, signature: str, inputs: Tensors, deadline: float | None, outputs: Sequence[str]) -> Tensors:
        if deadline is not None and deadline <= time.monotonic():
            raise _late()
        feeds = {name: self._feed(name, tensor) for name, tensor in inputs.items()}
        options = self._new_options()
        options.log_severity_level = _ONLY_FATAL  # The caller is told of a failure.
        try:
            # It stops between nodes. The supervisor deals with one node that overruns.
            with self._watchdog.watch(deadline, functools.partial(setattr, options, "terminate", True)):
                values = self._session.run(list(outputs), feeds, options)
        except Exception as error:  # Its exceptions share no base class.
            raise _late() if options.terminate else _explain(error) from None
        return dict(zip(outputs, map(_to_tensor, values), strict=True))

    def _feed(self, name: str, tensor: Tensor) -> Tensor:
        if name in self._halves:
            return to_floats(tensor, "float16")
        if not tensor.dtype.hasobject:
            return tensor
        try:  # Given bytes, ONNX Runtime would take their repr.
            return np.array([each.decode() for each in tensor.flat], object).reshape(tensor.shape)
        except UnicodeDecodeError:
            raise InvalidArgument(f"Input {name} is not UTF-8, as ONNX strings must be") from None


def library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    try:
        import onnxruntime
    except ImportError as error:
        raise Error(f"an ONNX model needs ONNX Runtime: pip install 'mms-server[onnx]' ({error})") from None
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(path: str | os.PathLike[str], spec: InstanceSpec) -> Any:
    """An InferenceSession with the instance's threads and device. Raises Error."""
    onnxruntime, settings, device = library(), spec.plan.settings, spec.device
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.intra_op_threads or processes.threads_under_quota()
    # Waiting threads would otherwise spin on cores that other models need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers: list[object] = [_CPU]
    if _CUDA not in onnxruntime.get_available_providers():
        gpu.fall_back_to_cpu(
            device, "this ONNX Runtime has no CUDA provider; install onnxruntime-gpu in its place"
        )
    elif device.is_gpu:
        if hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()  # This finds the CUDA libraries that pip installed.
        providers.insert(0, (_CUDA, {"arena_extend_strategy": "kSameAsRequested"}))
    graph = external_data.graph_path(Path(path))
    try:
        session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=not device.required)
    except Exception as error:  # Its exceptions share no base class.
        cause = f"ONNX Runtime cannot load {os.path.basename(path)}: {error}"
        if graph.is_file() and (
            missing := [each for each in external_data.named_by(graph) if not os.path.exists(each)]
        ):
            cause = (
                f"{graph.name} keeps its weights in {missing[0].name}, which did not come with it."
                f" Put both in a folder or an archive, and use that as the model. {cause}"
            )
        raise gpu.shortage(cause, device) if _is_out_of_memory(error) else Error(cause) from None
    if _CUDA not in session.get_providers():
        gpu.fall_back_to_cpu(
            device, "ONNX Runtime's CUDA provider did not start; check that CUDA and cuDNN are installed"
        )
    session.disable_fallback()  # A failed run would otherwise move it to the CPU.
    return session


def _is_out_of_memory(error: Exception) -> bool:
    return gpu.is_out_of_memory(error) or any(sign in str(error) for sign in _NO_MEMORY)


def _specs(ports: list[Any], *, zip_maps: bool) -> tuple[dict[str, TensorSpec], str]:
    """Those that can be served, and a description of the others."""
    specs, unfit = {}, []
    for port in sorted(ports, key=lambda port: port.name):
        if port.type in _DTYPES:
            shape = tuple(size if isinstance(size, int) else -1 for size in port.shape)
            # An unknown rank looks like a scalar.
            specs[port.name] = TensorSpec(_DTYPES[port.type], shape or None)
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
    if _is_out_of_memory(error):
        return StatusError(Code.RESOURCE_EXHAUSTED, text)
    # A node that gets shapes which do not fit reports a general failure, so only the device's are ours.
    if re.search(r"EP_FAIL|NOT_IMPLEMENTED|(CUDA|CUDNN|CUBLAS) (failure|error)", text):
        return StatusError(Code.INTERNAL, text)
    return InvalidArgument(text)
