"""The inference routes: which model each one asks, and the way there and back."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from falcon.routing import CompiledRouter
from falcon.uri import parse_query_string

from mms.core.errors import BadRequest, Error, NotFound
from mms.core.tfs_routes import Route, parse_route
from mms.core.units import MIB
from mms.frontend import failures
from mms.frontend.http.request import HttpRequest
from mms.frontend.route_context import RouteContext
from mms.ipc.messages import JSON, Request, Response

# A model's name, its version if the request names one, and the TF Serving route if it is one of those.
Destination: TypeAlias = tuple[str, str | None, str]
Fields: TypeAlias = dict[str, str]


def _named_in_path(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    return fields["name"], fields.get("version"), ""


def _only_model(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    if request.method == "GET":  # Only a predictor describes itself.
        models = context.client.state().models.values()
        if [each.convention for each in models] != ["cortex"]:
            raise NotFound("Not Found")
    return context.client.only_model(), None, ""


def _named_in_query(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    if not context.settings.multi_model:
        return _only_model(context, request, fields)
    query = parse_query_string(request.query, keep_blank=True)
    last = {key: value if isinstance(value, str) else value[-1] for key, value in query.items()}
    if not last.get("model_name"):
        raise BadRequest("Invocation request does not contain model name. Use POST /models/NAME/invoke.")
    return last["model_name"], last.get("model_version"), ""


def _named_in_header(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    """The path is that of SageMaker's own API, so that client code can be tried against a local server."""
    if not context.settings.multi_model:
        return _only_model(context, request, fields)
    if not (target := request.headers.get("x-amzn-sagemaker-target-model")):
        raise BadRequest("Invocation request does not contain model name. Set TargetModel.")
    return target if target in context.client.state().by_name else target.removesuffix(".tar.gz"), None, ""


def _tf_serving(context: RouteContext, request: HttpRequest, fields: Fields) -> Destination:
    route = parse_route(request.method, request.target)
    try:
        version, inner = context.client.split_route(route)
    except NotFound:
        raise _servable_not_found(route) from None
    return route.name, version, inner.path


def _servable_not_found(route: Route) -> NotFound:
    name, version = route.name, route.version
    if route.verb == "status":
        what = "any versions" if version is None else f"version {version}"
        return NotFound(f"Could not find {what} of model {name}")
    which = f"Latest({name})" if version is None else f"Specific({name}, {version})"
    return NotFound(f"Servable not found for request: {which}")


class InferenceRoute(NamedTuple):
    path: str  # This is a template in falcon's syntax.
    methods: tuple[str, ...]  # With none, `destination` judges the method.
    destination: Callable[[RouteContext, HttpRequest, Fields], Destination]


# `curl -T` sends PUT, and a predictor describes itself on GET.
ROUTES = (
    InferenceRoute("/invocations", ("POST",), _named_in_query),
    InferenceRoute("/endpoints/{endpoint}/invocations", ("POST",), _named_in_header),
    InferenceRoute("/models/{name}/invoke", ("POST", "PUT"), _named_in_path),
    InferenceRoute("/predictions/{name}", ("GET", "POST", "PUT"), _named_in_path),
    InferenceRoute("/predictions/{name}/{version}", ("GET", "POST", "PUT"), _named_in_path),
    InferenceRoute("/predict/{name}", ("GET", "POST", "PUT"), _named_in_path),
    InferenceRoute("/predict", ("GET", "POST"), _only_model),
    InferenceRoute("/", ("GET", "POST"), _only_model),
    InferenceRoute("/v1/{rest:path}", (), _tf_serving),
)


class Inference:
    def __init__(self, context: RouteContext) -> None:
        self._context, self._client = context, context.client
        self._body_limit = int(context.settings.max_body_mb * MIB)
        self._router = CompiledRouter()
        for route in ROUTES:
            self._router.add_route(route.path, route)

    def answer(self, request: HttpRequest) -> Response | None:
        """None if the path is not in the table. Raises Error if the request leads to no model."""
        if not (found := self._router.find(request.path)):
            return None
        route: InferenceRoute = found[0]  # type: ignore[assignment]
        if request.method not in route.methods and route.methods:
            return _answer_other_method(request, route.methods)
        name, version, tfs_path = route.destination(self._context, request, found[2])
        try:
            body = request.read_body(self._body_limit, name)
        except Error as error:
            self._client.meter.note(name, error.status, 0)
            return failures.as_response(error, request, name)
        message = Request(body, request.headers, request.query, request.method, tfs_path, request.path)
        try:
            return self._client.invoke(name, message, version, request.channel.has_left, request.waited_s)
        except Error as error:
            return failures.as_response(error, request, name)


def _answer_other_method(request: HttpRequest, methods: tuple[str, ...]) -> Response:
    if request.method == "OPTIONS":
        return Response(b"", JSON, 200, {"allow": ", ".join(methods)})
    response = failures.as_response(Error("Method Not Allowed", 405), request)
    response.headers = {"allow": ", ".join((*methods, "OPTIONS"))}
    return response
