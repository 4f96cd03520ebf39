"""The routes about the server as a whole: health, batch transform's parameters, metrics and logs."""

import falcon

from mms.core.errors import NotFound, Unavailable
from mms.frontend.descriptions import health
from mms.frontend.fields import read_fields, take
from mms.frontend.route_context import RouteContext, json_response
from mms.ipc.messages import Response
from mms.settings import parsers


def ping(context: RouteContext, req: falcon.Request) -> Response:
    state, multi_model = context.client.state(), context.settings.multi_model
    if not state.started:
        raise Unavailable("The server is starting.")
    if req.query_string and req.get_param_as_bool("verbose"):
        context.access.require_operator(req)
        report = {key if multi_model else each.name: health(each) for key, each in state.models.items()}
        is_healthy = multi_model or all(each.ready for each in state.models.values())
        return json_response(report, 200 if is_healthy else 503)
    if not multi_model:
        for model in state.models.values():
            if not model.ready and (model.error or model.settings.min_worker):
                raise Unavailable(f"Model {model.name} cannot serve: {model.error or 'it is restarting'}")
    return Response(b"")


def execution_parameters(context: RouteContext, req: falcon.Request) -> object:
    settings = context.settings
    values = {
        "MaxConcurrentTransforms": settings.max_concurrent_transforms,
        "BatchStrategy": settings.batch_strategy and settings.batch_strategy.upper(),
        "MaxPayloadInMB": settings.max_payload_mb,
    }
    # An answer changes how batch jobs run, so only what was configured is given.
    if not (configured := {key: value for key, value in values.items() if value is not None}):
        raise NotFound("Not Found")
    return configured


def metrics(context: RouteContext, req: falcon.Request) -> Response:
    return Response(
        context.client.ask("metrics")["text"].encode(), "text/plain; version=0.0.4; charset=utf-8"
    )


def logs(context: RouteContext, req: falcon.Request) -> object:
    fields = read_fields(req)
    return context.client.ask(
        "logs",
        model=take(fields, "model", parsers.text),
        after=take(fields, "after", parsers.integer(0, 2**53), 0),
        limit=take(fields, "limit", parsers.integer(1, 1000), 100),
    )
