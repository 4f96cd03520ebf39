"""A workflow: steps that call models through the private client, and Python functions here."""

import dataclasses
import functools
import importlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from mms.core.errors import BadRequest, NotFound
from mms.core.tfs_routes import Route
from mms.instance import user_code
from mms.instance.conventions import Handler
from mms.instance.conventions.workflow.calls import Calls
from mms.instance.conventions.workflow.ensemble import EnsembleHandler
from mms.instance.fork_guard import exit_if_forked
from mms.ipc.messages import JSON, Request, Response
from mms.ipc.plan import InstanceSpec, Plan
from mms.tensors.runtime import Runtime
from mms.workflows.definition import FEEDBACK, IN, Definition, Kind, Step
from mms.workflows.evaluation import evaluate
from mms.workflows.payload import Payload, Value, as_input, encoded, parsed

_MAX_THREADS = 1024
_MARGIN_S = 0.05  # steps give up this much before the caller does, so that it learns which was late


def start(spec: InstanceSpec, runtime: Runtime) -> Handler:
    plan, calls, executor = spec.plan, Calls(spec), ThreadPoolExecutor(_MAX_THREADS)
    definition: Definition = plan.options["definition"]
    answer: Callable[[Request], Payload] = (
        EnsembleHandler(definition.ensemble, spec.id, calls, executor)
        if definition.ensemble
        else _Steps(plan, calls, executor)
    )

    def run(request: Request) -> Payload:
        calls.check_for_loop(request)
        margin_s = min(_MARGIN_S, (request.deadline - time.monotonic()) / 10)
        return answer(dataclasses.replace(request, deadline=request.deadline - margin_s))

    def handle(request: Request) -> Response:
        reply = run(request)
        return Response(reply.body, reply.content_type)

    def rest(route: Route, body: bytes, deadline: float) -> bytes:
        if route.verb != "predict":
            raise NotFound(f"{plan.name} is a workflow, which has only `predict` of TF Serving's API.")
        return run(Request(body, {"content-type": JSON}, deadline=deadline)).body

    # TF Serving's routes enter below the handler, where a workflow has nothing but itself.
    vars(runtime)["rest"] = rest
    return handle


class _Steps:
    def __init__(self, plan: Plan, calls: Calls, executor: Executor) -> None:
        self._steps: dict[str, Step] = plan.options["definition"].steps
        self._functions = _import_functions(plan.options["functions"])
        self._calls, self._executor = calls, executor

    def __call__(self, request: Request) -> Payload:
        if request.method == FEEDBACK:
            raise BadRequest("Only an ensemble takes feedback.")
        over = threading.Event()  # lets the other steps stop waiting once one has failed
        call = functools.partial(self._call, request, over)
        payload = Payload(request.body, request.headers.get("content-type"))
        try:
            return encoded(evaluate(self._steps, payload, call, self._executor, request.deadline))
        finally:
            over.set()

    def _call(self, request: Request, over: threading.Event, step: Step, arguments: list[Value]) -> Value:
        try:
            if step.kind is Kind.FUNCTION:
                result = self._functions[step.callee](*map(parsed, arguments))
                exit_if_forked()  # A fork would share the client's connections.
                return Payload.of(result)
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
