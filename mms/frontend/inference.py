"""The inference routes: which model each one asks, and the way there and back."""

from collections.abc import Callable
from typing import Any, TypeAlias

from falcon.routing import CompiledRouter
from falcon.uri import parse_query_string

from mms.catalog import PROTOCOLS, Trait
from mms.client.open_inference import in_tritons_words
from mms.core.errors import BadRequest, Error, NoSuchModel, NotFound, NotLoaded
from mms.core.tfs_routes import not_found, parse_route
from mms.core.units import MIB
from mms.core.versions import VERSION_HEADER
from mms.frontend import failures, sagemaker_runtime
from mms.frontend.http.request import HttpRequest
from mms.frontend.route_context import RouteContext
from mms.ipc.messages import JSON, Request, Response

Destination: TypeAlias = tuple[str, str | None]  # This is a model's name, and a version if one is named.
Fields: TypeAlias = dict[str, str]
_Locator: TypeAlias = Callable[[RouteContext, HttpRequest, Fields], Destination]


def _named_in_path(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    return fields["name"], fields.get("version")


def _only_model(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    if request.method == "GET":  # Only a predictor describes itself.
        models = context.client.state().models.values()
        if [Trait.DESCRIBES_ITSELF in each.traits for each in models] != [True]:
            raise NotFound("Not Found")
    return context.client.only_model(), None


def _named_in_query(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    if not context.settings.multi_model:
        return _only_model(context, request, fields)
    query = parse_query_string(request.query, keep_blank=True)
    last = {key: value if isinstance(value, str) else value[-1] for key, value in query.items()}
    if not last.get("model_name"):
        raise BadRequest("Invocation request does not contain model name. Use POST /models/NAME/invoke.")
    return last["model_name"], last.get("model_version")


def _named_in_header(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    """The path is that of SageMaker's own API, so that client code can be tried against a local server."""
    if not context.settings.multi_model:
        return _only_model(context, request, fields)
    if target := request.headers.get("x-amzn-sagemaker-target-model"):
        is_loaded = target in context.client.state().by_name
        return (target if is_loaded else sagemaker_runtime.model_name(target)), None
    try:
        context.client.ensure(fields["endpoint"])
    except NoSuchModel:
        raise BadRequest("Invocation request does not contain model name. Set TargetModel.") from None
    return fields["endpoint"], None


def _named_as_endpoint(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    """SageMaker's streaming call has no TargetModel."""
    if accept := request.headers.get("x-amzn-sagemaker-accept"):
        request.headers["accept"] = accept
    return fields["endpoint"] if context.settings.multi_model else context.client.only_model(), None


def _open_inference(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    return fields["name"], fields.get("version")


def _tf_serving(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    route = parse_route(request.method, request.target)
    request.path = route.path  # The instance parses it again, so it must stay percent-encoded.
    return route.name, None if route.version is None else str(route.version)


LOCATORS = {
    "path": _named_in_path,
    "query": _named_in_query,
    "header": _named_in_header,
    "event-stream": _named_as_endpoint,
    "only": _only_model,
    "tfs": _tf_serving,
    "v2": _open_inference,
}
# The clients of these routes need each reply in a form of their own.
_CONVERTERS = {"header": sagemaker_runtime.with_message, "event-stream": sagemaker_runtime.as_event_stream}


class Inference:
    def __init__(self, context: RouteContext) -> None:
        self._context, self._client = context, context.client
        self._body_limit = int(context.settings.max_body_mb * MIB)
        self._router = CompiledRouter()
        for protocol in PROTOCOLS.values():
            for route in protocol.routes:
                row = protocol.name, route.methods, LOCATORS[route.locator], _CONVERTERS.get(route.locator)
                self._router.add_route(route.path, row)

    def answer(self, request: HttpRequest) -> Response | None:
        """None if the path is not in the table. Raises Error if the request leads to no model."""
        found: Any = self._router.find(request.path)
        if not found:
            return None
        operation, methods, locate, convert = found[0]
        if request.method not in methods and methods:
            return _answer_other_method(request, methods)
        response = self._send(request, operation, locate, found[2])
        return convert(response) if convert else response

    def _send(self, request: HttpRequest, operation: str, locate: _Locator, fields: Fields) -> Response:
        name, version = locate(self._context, request, fields)
        try:
            body = request.read_body(self._body_limit, name)
        except Error as error:
            self._client.meter.note(name, error.status, 0)
            return failures.as_response(error, request, name)
        message = Request(body, request.headers, request.query, request.method, request.path, operation)
        try:
            response = self._client.invoke(name, message, version, request.channel.has_left, request.waited_s)
        except Error as error:
            similar_names = self._context.similar_names(error, request)
            if isinstance(error, NotLoaded) and locate is _tf_serving:
                error = not_found(parse_route(request.method, request.path))
            elif locate is _open_inference:
                error = in_tritons_words(error)
            response = failures.as_response(error, request, name, similar_names)
        if message.version_name:  # A handler's own header stays.
            response.headers = {VERSION_HEADER: message.version_name, **(response.headers or {})}
        return response


def _answer_other_method(request: HttpRequest, methods: tuple[str, ...]) -> Response:
    if request.method == "OPTIONS":
        return Response(b"", JSON, 200, {"allow": ", ".join(methods)})
    response = failures.as_response(Error("Method Not Allowed", 405), request)
    response.headers = {"allow": ", ".join((*methods, "OPTIONS"))}
    return response
