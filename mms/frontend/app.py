"""Answers every request: inference routes from their table, and all others through falcon."""

import falcon

from mms.client.client import Client
from mms.frontend import failures
from mms.frontend.green_link import GreenLink
from mms.frontend.http import wsgi
from mms.frontend.http.request import HttpRequest
from mms.frontend.inference import Inference
from mms.frontend.route_context import App, RouteContext
from mms.frontend.routes import jobs, management, observing, openapi, sagemaker, store, ui, workflows
from mms.ipc.messages import Response
from mms.ipc.paths import Paths
from mms.settings.server import Settings

ROUTE_MODULES = (observing, openapi, sagemaker, management, jobs, store, ui, workflows)


class Application:
    def __init__(self, settings: Settings, paths: Paths) -> None:
        context = RouteContext(settings, Client(settings, paths, GreenLink))
        self._access, self._inference = context.access, Inference(context)
        self._falcon: App = falcon.App(middleware=[context.access])
        self._falcon.add_error_handler(Exception, failures.handle)
        self._falcon.add_error_handler(falcon.HTTPError, failures.handle)
        for module in ROUTE_MODULES:
            module.add_routes(self._falcon, context)

    def answer(self, request: HttpRequest) -> Response:
        try:
            self._access.check(request)
            return self._inference.answer(request) or wsgi.call(self._falcon, request)
        except Exception as cause:
            return failures.as_response(cause, request)
