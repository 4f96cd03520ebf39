"""The `handle(data, context)` of AWS's multi-model-server."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import mms
from mms.context import Context
from mms.core.errors import BadRequest, Error, Unavailable
from mms.instance import imports, metrics, user_code
from mms.instance.conventions.mms_handle.batch import Batch, Inputs, LiveContext, ThreadedContext, read_inputs
from mms.ipc.messages import Request, Response
from mms.ipc.plan import InstanceSpec, Plan
from mms.loading.detection.handle import locate
from mms.tensors.model_set import ModelSet

Handle: TypeAlias = Callable[[list[dict[str, Any]] | None, Context], object]


class Service:
    """Other conventions with this `context` override `_start` and `_read`."""

    def __init__(self, spec: InstanceSpec, models: ModelSet) -> None:
        self._spec, plan = spec, spec.plan
        self._context = (ThreadedContext if plan.threads > 1 else LiveContext)(
            plan.name,
            plan.folder,
            plan.options and plan.options.manifest,
            plan.settings.batch_size,
            0 if spec.device.is_gpu else None,  # An instance sees only its own GPU.
            mms.__version__,
        )
        self._handle = self._start()
        self._emit_metrics()

    def _start(self) -> Handle:
        return initialize(self._spec.plan.settings.handler, self._spec.plan, self._context)

    def _read(self, request: Request) -> Inputs:
        return read_inputs(request, self._spec.plan.settings.decode_input_request)

    def __call__(self, requests: list[Request]) -> list[Response | Error]:
        batch, context = Batch(requests, self._read), self._context
        if not batch.data:
            return batch.answer([])
        context.batch = batch
        try:
            return batch.answer(user_code.finished(self._handle(batch.data, context)))
        except Exception as cause:
            return batch.fail(user_code.as_batch_error(cause, len(batch.ids), Unavailable.status))
        finally:
            if batch.last_stream:  # A generator reads the context and adds metrics while it is sent.
                batch.last_stream.then(self._end_call)
            else:
                self._end_call()

    def _end_call(self) -> None:
        self._context.batch = LiveContext.batch  # An idle instance must not keep its last bodies.
        if self._context.metrics.store:
            self._emit_metrics()

    def _emit_metrics(self) -> None:
        store = self._context.metrics.store
        while True:
            try:
                metric = store.pop(0)  # Other threads add and take too, so the list is not copied.
            except IndexError:
                return
            try:
                value = float(metric.value)
            except (TypeError, ValueError, OverflowError):
                print(f"metric {metric.name}: {metric.value!r:.200}", file=sys.stderr)
                if metric.kind != "counter":
                    continue
                value = 1.0
            labels = {each.name: each.value for each in metric.dimensions}
            metrics.emit(metric.kind, metric.name, value, labels, metric.unit)


def initialize(handler: str | None, plan: Plan, context: Context) -> Handle:
    assert handler
    module = _import(handler, plan)
    name = handler.partition(":")[2] or "handle"
    entry: Any = getattr(module, name, None) or _only_class(module, name)
    if inspect.isclass(entry):
        service = entry()
        if hasattr(service, "initialize"):
            user_code.finished(service.initialize(context))
        entry = getattr(service, "handle", None)
        if not callable(entry):
            raise BadRequest(f"the handler's class {type(service).__name__} has no method handle")
        user_code.require_arguments(entry, 2, f"{type(service).__name__}.handle must take (data, context)")
    elif callable(entry):
        if inspect.isgenerator(first := user_code.finished(entry(None, context))):
            next(first, None)
    else:
        raise BadRequest(f"{name} in the handler {module.__name__} is not a function")
    handle: Handle = entry
    if not user_code.yields(handle):
        return handle
    if plan.settings.batch_size > 1:
        raise BadRequest("a handler that yields answers one request; in batches, return a list of generators")
    return lambda data, context: [user_code.finished(handle(data, context))]


def _import(handler: str, plan: Plan) -> ModuleType:
    if file := locate(handler, Path(plan.folder)):
        if os.path.abspath(file.parent) not in plan.import_path:
            imports.activate([*plan.import_path, str(file.parent)])
        return user_code.import_file(str(file))
    name = handler.partition(":")[0].removesuffix(".py").rpartition("/")[2]
    missing = BadRequest(f"the handler {handler} is neither a file of the model nor an installed module")
    if not name or name.startswith("."):
        raise missing
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}.") and error.name != "ts":  # That one gets advice.
            raise missing from None
        raise


def _only_class(module: ModuleType, function: str) -> type:
    own = {
        each for each in vars(module).values() if inspect.isclass(each) and each.__module__ == module.__name__
    }
    services = [each for each in own if hasattr(each, "handle")]
    if len(services) != 1:
        names = ", ".join(sorted(each.__name__ for each in services)) or "none"
        raise BadRequest(
            f"the handler {module.__name__} must define the function {function}(data, context), "
            f"or exactly one class with a method handle; it has {names}"
        )
    return services[0]


load = Service
