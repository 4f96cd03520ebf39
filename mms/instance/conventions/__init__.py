"""A convention adapts one style of user code. Each is a module with `start(spec, runtime)`."""

import importlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

from mms.core.errors import Error
from mms.ipc.messages import Request, Response
from mms.ipc.plan import InstanceSpec
from mms.tensors.runtime import Runtime

CONVENTIONS = {
    "handle": "mms.instance.conventions.mms_handle",
    "none": "mms.instance.conventions.plain",
    "cortex": "mms.instance.conventions.cortex",
    "sagemaker": "mms.instance.conventions.sagemaker_tf",
    "workflow": "mms.instance.conventions.workflow",
}

# Both may raise. With `Plan.batches_requests` a convention gives the second, whatever the batch size.
Handler: TypeAlias = Callable[[Request], Response]
BatchHandler: TypeAlias = Callable[[list[Request]], Sequence[Response | Error]]


def open_handler(spec: InstanceSpec, runtime: Runtime) -> BatchHandler:
    """Call on the main thread, once the runtime serves: user code may use it while it is imported."""
    plan = spec.plan
    handler = importlib.import_module(CONVENTIONS[plan.convention]).start(spec, runtime)
    return handler if plan.batches_requests else lambda requests: [handler(requests[0])]


def run_one(handler: BatchHandler, request: Request) -> Response:
    (result,) = handler([request])
    if isinstance(result, Error):
        raise result
    return result
