"""The `inference.py` of AWS's SageMaker TensorFlow container."""

import functools
import io
import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple, cast

import orjson

from mms.core import attributes
from mms.core.errors import Error
from mms.core.tfs_routes import Route
from mms.instance import responses, user_code
from mms.instance.conventions import Handler, one_by_one
from mms.instance.fork_guard import exit_if_forked
from mms.ipc.messages import JSON, Request, Response
from mms.ipc.plan import InstanceSpec
from mms.protocols import invoke
from mms.tensors.model_set import ModelSet


class _Fields(NamedTuple):
    model_name: str | None
    model_version: str | None
    method: str | None
    rest_uri: str
    grpc_port: str | int | None
    channel: Any
    custom_attributes: str | None
    request_content_type: str
    accept_header: str
    content_length: int | None
    timeout: float


class _Field:
    """Unlike a named tuple's own, this gives way to an attribute that a script sets."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, context: _Fields | None, owner: type) -> Any:
        return self if context is None else context[self._index]


class Context(_Fields):
    """A named tuple on which a script can also set attributes. Each request has its own."""

    vars().update({name: _Field(index) for index, name in enumerate(_Fields._fields)})


class Script:
    def __init__(self, spec: InstanceSpec, models: ModelSet) -> None:
        self._plan = plan = spec.plan
        self._models = models
        self._origin = f"http://localhost:{spec.rest_port}"
        self._grpc_port = str(spec.grpc_port) if plan.single_model else spec.grpc_port
        self._channel = _open_channel(spec.grpc_port)
        timeout = float(os.environ.get("SAGEMAKER_TFS_WAIT_TIME_SECONDS") or plan.settings.timeout)
        self._timeout = int(timeout) if timeout.is_integer() else timeout
        if plan.single_model:
            os.environ.update(
                TFS_REST_PORTS=str(spec.rest_port),
                TFS_GRPC_PORTS=str(spec.grpc_port),
                TFS_DEFAULT_MODEL_NAME=plan.name,
            )

        assert plan.entry
        module = user_code.import_file(plan.entry)
        # A `handler` that is no function, such as a logging handler, leaves the work to the other two.
        self._whole = _function(module, "handler") if callable(getattr(module, "handler", None)) else None
        self._before = None if self._whole else _function(module, "input_handler")
        self._after = None if self._whole else _function(module, "output_handler")
        if user_code.yields(self._before):
            raise Error("input_handler yields, but it must return the body of the request to the model")
        if not (self._whole or self._before or self._after):
            raise Error(
                f"{plan.entry} defines none of the functions handler, input_handler and output_handler"
            )
        if self._whole:
            models.fault = None  # The script need not call the model.
        if self._after:
            from mms.instance.conventions.sagemaker_tf.model_reply import ModelReply

            self._as_reply = ModelReply

    def __call__(self, request: Request) -> Response:
        headers = request.headers
        custom = headers.get(attributes.HEADER)
        chosen = attributes.parse_attributes(
            custom or "", self._plan.name, self._plan.single_model, request.version
        )
        context = Context(
            chosen.name,
            chosen.version,
            chosen.method,
            self._origin + _path(chosen.route),
            self._grpc_port,
            self._channel,
            custom,
            headers.get("content-type") or JSON,
            headers.get("accept") or JSON,
            len(request.body) if "content-length" in headers else None,
            self._timeout,
        )
        if self._whole:
            return _to_response(self._whole(io.BytesIO(request.body), context), request, "handler")
        return self._run_halves(request, chosen.route, context)

    def _run_halves(self, request: Request, route: Route, context: Context) -> Response:
        body, content_type = request.body, context.request_content_type
        accept = JSON if self._after else context.accept_header
        if self._before:
            body = _to_request_body(self._before(io.BytesIO(body), context))
            exit_if_forked()  # A fork would share the runtime's connections.
            # A body that was passed through is converted as if there were no script.
            if body != request.body or body[:1] == b"{":
                content_type = JSON
        try:
            reply = invoke.serve(self._models, route, body, content_type, accept, request.deadline)
        except Error as error:
            if not self._after or error.status in (415, 504):  # TF Serving gives neither.
                raise
            reply = Response(orjson.dumps({"error": error.message}), status=error.status)
        if not self._after:
            return reply
        result = self._after(self._as_reply(reply.status, reply.read(), context.rest_uri), context)
        return _to_response(result, request, "output_handler", reply.status)


def _function(module: ModuleType, name: str) -> Callable[[Any, Context], Any] | None:
    if not (function := getattr(module, name, None)):
        return None
    if not callable(function):
        raise Error(f"{name} in {module.__file__} must be a function, not {type(function).__name__}")
    first = "response" if name == "output_handler" else "data"
    user_code.require_arguments(function, 2, f"{name} must take ({first}, context)")
    return cast(Callable[[Any, Context], Any], function)


@functools.lru_cache(maxsize=256)
def _path(route: Route) -> str:
    return route.path


def _open_channel(port: int | None) -> Any:
    import grpc  # It is imported here, so that a model's own copy wins.

    unlimited = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]
    return grpc.insecure_channel(f"127.0.0.1:{port}", [*unlimited, ("grpc.enable_http_proxy", 0)])


def _to_request_body(value: Any) -> bytes:
    if (value := user_code.finished(value)) is None:
        raise Error("input_handler returned None; it must return the body of the request to the model")
    return responses.to_bytes(value.read() if hasattr(value, "read") else value)


def _to_response(result: Any, request: Request, function: str, status: int = 200) -> Response:
    result = user_code.finished(result)
    if isinstance(result, (tuple, list)) and len(result) == 2:
        body, content_type = result
    elif isinstance(result, Iterator):
        body, content_type = result, None
    else:
        raise Error(f"{function} must return (body, content_type), but returned {result!r:.80}")
    response = responses.to_response(b"" if body is None else body, request)
    response.status = status if response.status == 200 else response.status
    response.content_type = responses.checked_header("Content-Type", content_type) if content_type else JSON
    return response


def load(spec: InstanceSpec, models: ModelSet) -> Handler:
    return one_by_one(Script(spec, models))
