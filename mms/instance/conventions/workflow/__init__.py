"""A workflow: steps that call models through the private client, and Python functions here."""

import dataclasses
import functools
import importlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from mms.catalog import FEEDBACK, TFS_REST
from mms.core.errors import BadRequest, NotFound
from mms.core.tfs_routes import parse_route
from mms.instance import user_code
from mms.instance.conventions import Handler, one_by_one
from mms.instance.conventions.workflow.calls import Calls, raise_for_status
from mms.instance.conventions.workflow.ensemble import EnsembleHandler
from mms.instance.fork_guard import exit_if_forked
from mms.instance.responses import to_response
from mms.ipc.messages import JSON, Request, Response
from mms.ipc.plan import InstanceSpec, Plan
from mms.loading.detection.workflow import WorkflowOptions
from mms.tensors.model_set import ModelSet
from mms.workflows.definition import IN, OUT, Kind, Step
from mms.workflows.evaluation import evaluate
from mms.workflows.payload import Payload, Value, as_input, encoded, parsed

_MAX_THREADS = 1024
_MARGIN_S = 0.05  # Steps give up this long before the caller does, so that it learns which was late.


def load(spec: InstanceSpec, models: ModelSet) -> Handler:
    plan, calls, executor = spec.plan, Calls(spec), ThreadPoolExecutor(_MAX_THREADS)
    options: WorkflowOptions = plan.options
    ensemble = options.definition.ensemble
    answer: Callable[[Request], Payload] = (
        EnsembleHandler(ensemble, spec.id, calls, executor) if ensemble else _Steps(plan, calls, executor)
    )

    def respond(request: Request) -> Response:
        if is_tfs := request.operation == TFS_REST:
            if parse_route(request.method, request.path).verb != "predict":
                raise NotFound(f"{plan.name} is a workflow, which has only `predict` of TF Serving's API.")
            request = Request(
                request.body, request.headers | {"content-type": JSON}, deadline=request.deadline
            )
        calls.check_for_loop(request)
        margin_s = min(_MARGIN_S, (request.deadline - time.monotonic()) / 10)
        reply = answer(dataclasses.replace(request, deadline=request.deadline - margin_s))
        return Response(reply.stream or reply.body, JSON if is_tfs else reply.content_type)

    return one_by_one(respond)


class _Steps:
    def __init__(self, plan: Plan, calls: Calls, executor: Executor) -> None:
        options: WorkflowOptions = plan.options
        self._steps = options.definition.steps
        self._functions = _import_functions(options.functions)
        self._calls, self._executor = calls, executor
        self._keeps_functions = plan.threads == 1  # They may then use what is tied to the importing thread.
        for step in self._steps.values():
            if step.kind is Kind.FUNCTION:
                count = len(step.arguments)
                problem = f"{step} gives its function {count} argument{'s' * (count != 1)}"
                user_code.require_arguments(self._functions[step.callee], count, problem, BadRequest.status)

    def __call__(self, request: Request) -> Payload:
        if request.operation == FEEDBACK:
            raise BadRequest("Only an ensemble takes feedback.")
        over = threading.Event()  # It lets the other steps stop waiting once one has failed.
        call = functools.partial(self._call, request, over)
        payload = Payload(request.body, request.headers.get("content-type"))
        try:
            return encoded(
                evaluate(self._steps, payload, call, self._executor, request.deadline, self._keeps_functions)
            )
        finally:
            over.set()

    def _call(self, request: Request, over: threading.Event, step: Step, arguments: list[Value]) -> Value:
        try:
            if step.kind is Kind.FUNCTION:
                response = to_response(self._functions[step.callee](*map(parsed, arguments)), request)
                raise_for_status(response)
                if step is self._steps[OUT] and not isinstance(response.body, bytes):
                    return Payload(b"", response.content_type, response.body)
                result = Payload(response.read(), response.content_type)
                exit_if_forked()  # A fork would share the client's connections.
                return result
            (source,) = arguments
            payload = source if step.arguments == (IN,) and isinstance(source, Payload) else as_input(source)
            return self._calls.model(step.callee, payload, request, over.is_set)
        except Exception as cause:
            raise user_code.as_error(cause) from None


def _import_functions(references: dict[str, tuple[str, str]]) -> dict[str, Callable[..., Any]]:
    import_file = functools.cache(user_code.import_file)
    functions = {}
    for alias, (source, attribute) in references.items():
        module = import_file(source) if source.endswith(".py") else importlib.import_module(source)
        if not callable(function := getattr(module, attribute, None)):
            raise BadRequest(f"function {alias} is unknown: {source} defines no {attribute}")
        functions[alias] = function
    return functions
