"""TorchServe's handlers, which differ from multi-model-server's in their context, inputs and results."""

import importlib
import inspect
import io
import sys
import time
from typing import Any

from mms.catalog import EXPLAIN, TFS_REST
from mms.core.errors import BadRequest, NotFound
from mms.instance import user_code
from mms.instance.conventions import mms_handle
from mms.instance.conventions.mms_handle.batch import Inputs, read_inputs
from mms.instance.conventions.torchserve.intermediate import IntermediateResponses
from mms.instance.conventions.torchserve.metrics import MetricsCache
from mms.ipc.messages import Request
from mms.service import PredictionException


class Service(mms_handle.Service):
    def _start(self) -> mms_handle.Handle:
        plan = self._spec.plan
        context: Any = self._context
        context.system_properties["limit_max_image_pixels"] = True
        context.metrics = MetricsCache(plan.name)
        context.model_yaml_config = plan.options.config
        context.cl_socket = IntermediateResponses(self._context)
        context.stopping_criteria = None
        context.get_sequence_id = lambda idx: context.get_request_header(idx, "ts_request_sequence_id")
        self._entry = mms_handle.initialize(plan.options.built_in or plan.settings.handler, plan, context)
        if plan.settings.envelope:
            self._entry = _envelope(plan.settings.envelope)(self._entry).handle
        return self._call

    def _read(self, request: Request) -> Inputs:
        if request.operation == TFS_REST and not request.path.endswith(":predict"):
            raise NotFound(f"Model {self._spec.plan.name} is a TorchServe handler, which has only :predict.")
        # BaseHandler obeys these, so a caller's own do not count.
        request.headers.pop("describe", None)
        request.headers["explain"] = str(request.operation == EXPLAIN)
        is_named = request.path.startswith("/predictions/")
        request.headers["url_path"] = "".join(request.path.split("/", 4)[4:]) if is_named else ""
        try:
            return super()._read(request)
        except BadRequest:
            return read_inputs(request, decode=False)

    def _call(self, data: list[dict[str, Any]] | None, context: Any) -> object:
        began = time.perf_counter()
        try:
            results = user_code.finished(self._entry(data, context))
        except Exception as cause:
            theirs = sys.modules.get("ts.utils.util")
            if theirs and isinstance(cause, theirs.PredictionException):
                raise PredictionException(cause.message, cause.error_code) from None
            raise
        context.metrics.add_time("PredictionTime", round((time.perf_counter() - began) * 1000, 2))
        return list(map(_saved, results)) if isinstance(results, list) else results


def _envelope(name: str) -> Any:
    module = importlib.import_module(f"ts.torch_handler.request_envelope.{name}")
    classes = inspect.getmembers(module, inspect.isclass)
    return next(each for _, each in classes if each.__module__ == module.__name__)


def _saved(result: object) -> object:
    torch = sys.modules.get("torch")
    if not (torch and isinstance(result, torch.Tensor)):
        return result
    torch.save(result, buffer := io.BytesIO())
    return buffer.getvalue()


load = Service
