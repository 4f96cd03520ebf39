"""The list of the store's entries, loaded or not."""

import falcon

from mms.frontend import descriptions
from mms.frontend.fields import read_fields
from mms.frontend.route_context import App, RouteContext, send_json


class _Routes:
    is_management = True

    def __init__(self, context: RouteContext) -> None:
        self._client = context.client

    def on_get(self, req: falcon.Request, resp: falcon.Response) -> None:
        page, token = descriptions.page(self._client.ask("store")["entries"], read_fields(req), 1000)
        send_json(resp, {"models": page, **token})


def add_routes(app: App, context: RouteContext) -> None:
    if context.settings.store:
        app.add_route("/store", _Routes(context))
