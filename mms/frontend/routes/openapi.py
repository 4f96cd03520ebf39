"""The description of the routes."""

import falcon

from mms.frontend.openapi.document import describe
from mms.frontend.route_context import App, RouteContext, send_json


class _Routes:
    def __init__(self, context: RouteContext) -> None:
        self._settings = context.settings

    def on_get(self, req: falcon.Request, resp: falcon.Response) -> None:
        send_json(resp, describe(self._settings))


def add_routes(app: App, context: RouteContext) -> None:
    app.add_route("/openapi.json", _Routes(context))
