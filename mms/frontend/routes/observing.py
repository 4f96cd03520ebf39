"""Metrics and logs."""

import falcon

from mms.frontend.fields import read_fields, take
from mms.frontend.route_context import App, RouteContext, send_json
from mms.settings import parsers


class _Metrics:
    def __init__(self, context: RouteContext) -> None:
        self._client = context.client

    def on_get(self, req: falcon.Request, resp: falcon.Response) -> None:
        resp.text = self._client.ask("metrics")["text"]
        resp.content_type = "text/plain; version=0.0.4; charset=utf-8"


class _Logs:
    is_management = True

    def __init__(self, context: RouteContext) -> None:
        self._client = context.client

    def on_get(self, req: falcon.Request, resp: falcon.Response) -> None:
        fields = read_fields(req)
        answer = self._client.ask(
            "logs",
            model=take(fields, "model", parsers.text),
            after=take(fields, "after", parsers.integer(0, 2**53), 0),
            limit=take(fields, "limit", parsers.integer(1, 1000), 100),
        )
        send_json(resp, answer)


def add_routes(app: App, context: RouteContext) -> None:
    app.add_route("/metrics", _Metrics(context))
    app.add_route("/logs", _Logs(context))
