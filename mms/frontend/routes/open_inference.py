"""The Open Inference Protocol's routes for health, metadata and the repository."""

import falcon

from mms.client.open_inference import NO_SHARED_MEMORY, OpenInference
from mms.core.errors import BadRequest
from mms.frontend.fields import read_fields, take
from mms.frontend.route_context import RouteContext, json_response
from mms.settings import parsers


def _api(context: RouteContext) -> OpenInference:
    return OpenInference(context.client, context.settings)


def server(context: RouteContext, req: falcon.Request) -> object:
    return _api(context).server()


def live(context: RouteContext, req: falcon.Request) -> object:
    return {"live": True}


def ready(context: RouteContext, req: falcon.Request, name: str = "", version: str | None = None) -> object:
    is_ready = _api(context).is_model_ready(name, version) if name else _api(context).is_ready()
    body = {"name": name} if name else {}
    error = {} if is_ready else {"error": f"{f'Model {name}' if name else 'The server'} is not ready."}
    return json_response(body | {"ready": is_ready} | error, 200 if is_ready else 400)


def metadata(context: RouteContext, req: falcon.Request, name: str, version: str | None = None) -> object:
    return _api(context).metadata(name, version)


def config(context: RouteContext, req: falcon.Request, name: str, version: str | None = None) -> object:
    return _api(context).config(name, version)


def statistics(
    context: RouteContext, req: falcon.Request, name: str = "", version: str | None = None
) -> object:
    return _api(context).statistics(name, version)


def index(context: RouteContext, req: falcon.Request) -> object:
    return _api(context).index(take(read_fields(req), "ready", parsers.boolean, False))


def load(context: RouteContext, req: falcon.Request, name: str) -> object:
    if not isinstance(parameters := read_fields(req).get("parameters") or {}, dict):
        raise BadRequest("parameters must be an object")
    _api(context).load(name, parameters)
    return {"name": name, "load": True}


def unload(context: RouteContext, req: falcon.Request, name: str) -> object:
    _api(context).unload(name)
    return {"name": name, "unload": True}


def shared_memory(context: RouteContext, req: falcon.Request, rest: str) -> object:
    raise BadRequest(NO_SHARED_MEMORY)
