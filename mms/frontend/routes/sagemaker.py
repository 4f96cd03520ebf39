"""SageMaker's routes for health and for batch transform's parameters."""

import falcon

from mms.core.errors import Unavailable
from mms.frontend.descriptions import health
from mms.frontend.route_context import App, RouteContext, send_json


class _Routes:
    def __init__(self, context: RouteContext) -> None:
        self._context = context
        self._client = context.client
        self._multi_model = context.settings.multi_model

    def on_get_ping(self, req: falcon.Request, resp: falcon.Response) -> None:
        state = self._client.state()
        if not state.started:
            raise Unavailable("The server is starting.")
        if req.query_string and req.get_param_as_bool("verbose"):
            self._context.access.require_operator(req)
            report = {
                key if self._multi_model else each.name: health(each) for key, each in state.models.items()
            }
            send_json(
                resp,
                report,
                200 if self._multi_model or all(each.ready for each in state.models.values()) else 503,
            )
        elif not self._multi_model:
            for model in state.models.values():
                if not model.ready and (model.error or model.settings.min_worker):
                    raise Unavailable(f"Model {model.name} cannot serve: {model.error or 'it is restarting'}")

    on_post_ping = on_head_ping = on_get_ping

    def on_get_parameters(self, req: falcon.Request, resp: falcon.Response) -> None:
        settings = self._context.settings
        values = {
            "MaxConcurrentTransforms": settings.max_concurrent_transforms,
            "BatchStrategy": settings.batch_strategy and settings.batch_strategy.upper(),
            "MaxPayloadInMB": settings.max_payload_mb,
        }
        # An answer changes how batch jobs run, so only what was configured is given.
        if not (configured := {key: value for key, value in values.items() if value is not None}):
            raise falcon.HTTPNotFound
        send_json(resp, configured)


def add_routes(app: App, context: RouteContext) -> None:
    routes = _Routes(context)
    app.add_route("/ping", routes, suffix="ping")
    app.add_route("/execution-parameters", routes, suffix="parameters")
