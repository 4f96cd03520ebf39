"""Answers every request: inference routes from their table, and all others through falcon."""

import falcon

from mms.client.client import Client
from mms.common.messages import Response
from mms.common.paths import Paths
from mms.common.settings import Settings
from mms.frontend import failures
from mms.frontend.dialects import jobs, management, observing, openapi, sagemaker, store, ui, workflows
from mms.frontend.gateway import App, Gateway
from mms.frontend.green_link import GreenLink
from mms.frontend.http import wsgi
from mms.frontend.http.request import HttpRequest
from mms.frontend.inference import Inference

DIALECTS = (observing, openapi, sagemaker, management, jobs, store, ui, workflows)


class Application:
    def __init__(self, settings: Settings, paths: Paths) -> None:
        gateway = Gateway(settings, Client(settings, paths, GreenLink))
        self._access, self._inference = gateway.access, Inference(gateway)
        self._falcon: App = falcon.App(middleware=[gateway.access])
        self._falcon.add_error_handler(Exception, failures.handle)
        self._falcon.add_error_handler(falcon.HTTPError, failures.handle)
        for dialect in DIALECTS:
            dialect.add_routes(self._falcon, gateway)

    def answer(self, request: HttpRequest) -> Response:
        try:
            self._access.check(request)
            return self._inference.answer(request) or wsgi.call(self._falcon, request)
        except Exception as cause:
            return failures.as_response(cause, request)
