"""Answers every request: inference routes directly, and the rest of the route table through falcon."""

import contextlib
import functools
from collections import defaultdict
from itertools import chain
from types import SimpleNamespace
from typing import Any

import falcon

from mms.client.client import Client
from mms.core.errors import Error
from mms.frontend import failures, route_table
from mms.frontend.green_link import GreenLink
from mms.frontend.http import wsgi
from mms.frontend.http.request import HttpRequest
from mms.frontend.inference import Inference
from mms.frontend.route_context import Handler, RouteContext, json_response
from mms.frontend.routes import ui
from mms.ipc.messages import Response
from mms.ipc.paths import Paths
from mms.settings.server import Settings


class Application:
    def __init__(self, settings: Settings, paths: Paths) -> None:
        context = RouteContext(settings, Client(settings, paths, GreenLink))
        self._client = context.client
        self._access, self._inference = context.access, Inference(context)
        self._falcon = falcon.App(middleware=[context.access])
        for kind in (Exception, falcon.HTTPError):
            self._falcon.add_error_handler(kind, functools.partial(_handle_error, context))
        for path, resource in _resources(context).items():
            self._falcon.add_route(path, resource)

    def tick(self) -> None:
        """Without this, a worker that gets no request would keep its connections to ended instances."""
        with contextlib.suppress(OSError):  # The next request reports it.
            self._client.state()

    def answer(self, request: HttpRequest) -> Response:
        try:
            self._access.check(request)
            if request.path == "/" and (redirect := ui.for_browser(request)):
                return redirect
            return self._inference.answer(request) or wsgi.call(self._falcon, request)
        except Exception as cause:
            return failures.as_response(cause, request)


def _resources(context: RouteContext) -> dict[str, SimpleNamespace]:
    """Falcon's resource for each path. One management method guards the whole path."""
    resources: defaultdict[str, SimpleNamespace] = defaultdict(lambda: SimpleNamespace(is_management=False))
    for route in chain.from_iterable(route_table.by_subject(context.settings).values()):
        if route.handler:
            for path, method in route.operations:
                setattr(resources[path], f"on_{method}", functools.partial(_respond, route.handler, context))
                resources[path].is_management |= route.is_management
    return resources


def _respond(
    handler: Handler, context: RouteContext, req: falcon.Request, resp: falcon.Response, **fields: str
) -> None:
    result = handler(context, req, **fields)
    _send(resp, result if isinstance(result, Response) else json_response(result))


def _handle_error(
    context: RouteContext, req: falcon.Request, resp: falcon.Response, cause: Exception, params: Any
) -> None:
    if isinstance(cause, falcon.HTTPError):
        resp.set_headers(cause.headers or {})
        cause = Error(cause.description or cause.title.partition(" ")[2], cause.status_code)
    request = req.env[wsgi.REQUEST]
    _send(resp, failures.as_response(cause, request, None, context.similar_names(cause, request)))


def _send(resp: falcon.Response, response: Response) -> None:
    resp.status, resp.content_type, resp.data = response.status, response.content_type, response.read()
    resp.set_headers(response.headers or {})
