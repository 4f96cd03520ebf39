"""ONNX Runtime, inside the instance.

A model may pin its own ONNX Runtime or NumPy, so neither is imported before the model's path is in place.
"""

import contextlib
import importlib
import os
from typing import Any

from mms import payloads
from mms.core.errors import Code, Error, StatusError
from mms.instance import gpu
from mms.ipc.plan import InstanceSpec
from mms.system import processes
from mms.tensors.runtime import Runtime

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_NO_MEMORY = ("Failed to allocate memory", "bad_alloc", "out of memory")


def preload() -> None:
    payloads.preload()
    importlib.import_module("mms.instance.runtimes.onnx_models")
    with contextlib.suppress(Error):  # each load then fails with the message
        library()


def start(spec: InstanceSpec) -> Runtime:
    from mms.instance.runtimes.onnx_models import OnnxModels

    return OnnxModels(spec)


def library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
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
    elif device.gpu is not None:
        if hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
        providers.insert(0, (_CUDA, {"arena_extend_strategy": "kSameAsRequested"}))
    try:
        session = onnxruntime.InferenceSession(
            _beside_its_data(os.fspath(path)), options, providers, enable_fallback=not device.required
        )
    except Exception as error:  # its exceptions share no base class
        code = Code.RESOURCE_EXHAUSTED if is_out_of_memory(error) else Code.INTERNAL
        raise StatusError(code, f"ONNX Runtime cannot load {os.path.basename(path)}: {error}") from None
    if _CUDA not in session.get_providers():
        gpu.fall_back_to_cpu(
            device, "ONNX Runtime's CUDA provider did not start; check that CUDA and cuDNN are installed"
        )
    session.disable_fallback()  # or a failed run would move it to the CPU
    return session


def is_out_of_memory(error: Exception) -> bool:
    return gpu.is_out_of_memory(error) or any(sign in str(error) for sign in _NO_MEMORY)


def _beside_its_data(path: str) -> str:
    """External data is beside a link in a Hugging Face cache, but beside its target if the link is alone."""
    alone = os.path.islink(path) and len(os.listdir(os.path.dirname(path) or ".")) == 1
    return os.path.realpath(path) if alone else path
