"""A runtime runs tensors. Each is a module with `start(spec)`, and `preload()` if it has a template."""

import importlib

from mms.ipc.plan import InstanceSpec
from mms.tensors.runtime import Runtime

RUNTIMES = {
    "tensorflow": "mms.instance.runtimes.embedded",
    "tf-serving": "mms.instance.runtimes.child",
    "onnx": "mms.instance.runtimes.onnx",
    "none": "mms.instance.runtimes.none",
}


def open_runtime(spec: InstanceSpec) -> Runtime:
    """Call on the main thread. Returns once every version can serve, on the instance's ports too."""
    runtime: Runtime = importlib.import_module(RUNTIMES[spec.plan.runtime]).start(spec)
    return runtime
