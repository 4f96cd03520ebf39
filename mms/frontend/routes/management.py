"""Loading, listing, describing, scaling and unloading models."""

from typing import Any

import falcon

from mms.core.errors import BadRequest
from mms.core.names import check_name
from mms.frontend import descriptions, releases
from mms.frontend.fields import read_fields, take
from mms.frontend.route_context import RouteContext, json_response
from mms.ipc import batching_notes
from mms.ipc.messages import JSON, Response
from mms.ipc.state import ModelRecord
from mms.settings import parsers
from mms.settings.model import RULE_SETTINGS

# These are other servers' names for our settings. None marks one that has no meaning here.
SPELLINGS = {
    "initial_workers": "min_worker",
    "response_timeout": "timeout",
    "startup_timeout": "load_timeout",
    "s3_sse_kms": None,
    "load_on_devices": "device",
    "runtime": None,
    "engine": None,
}
CHANGEABLE = (
    *("min_worker", "max_worker", "max_idle_time", "version_policy", "default_version", "pinned"),
    *("traffic", "shadow", "replay", "replay_tolerance"),
)
# multi-model-server takes these when it scales, and does nothing with them. Its `timeout` is a time to drain.
IGNORED_CHANGES = {"number_gpu": parsers.integer(0), "timeout": parsers.integer(-1)}


def list_models(context: RouteContext, req: falcon.Request) -> object:
    fields = read_fields(req)
    # No one body suits all: clients of AWS's container count the keys, and the others want a list.
    paged = context.settings.list_format == "paged" or "limit" in fields
    listed = paged or req.has_param("next_page_token") or JSON in (req.get_header("Accept") or "").lower()
    entries = []
    for model in (each for each in context.client.state().models.values() if not each.is_shadow):
        # A single-model server lists every model under its folder.
        is_folder = model.name in model.servables and not context.settings.multi_model
        entries += [(name, model) for name in (model.servables if is_folder else [model.name])]
    entries.sort(key=lambda entry: entry[0])
    page, token = descriptions.page(entries, fields, 100 if paged else len(entries))
    body: dict[str, Any] = {} if paged else descriptions.statuses(page)
    if listed:
        body["models"] = [descriptions.summary(model, name, with_status=paged) for name, model in page]
    return body | token


def list_store(context: RouteContext, req: falcon.Request) -> object:
    page, token = descriptions.page(context.client.ask("store")["entries"], read_fields(req), 1000)
    return {"models": page, **token}


def load(context: RouteContext, req: falcon.Request) -> object:
    require_multi_model(context)
    fields = read_fields(req)
    if not (url := take(fields, "url", parsers.text)):
        raise BadRequest("The load request has no url.")
    options = load_options(fields)
    loaded = context.client.ask("load", url=url, name_from_url=req.has_param("url"), **options)
    if not options["synchronous"]:
        return json_response({"status": f"Model {loaded['name']} is loading."}, 202)
    where = ", listening on rest port {rest_port} and grpc port {grpc_port}" if loaded["rest_port"] else ""
    text = ("Successfully loaded model {name}" + where + ".").format_map(loaded)
    for version, reason in loaded["stopped"].items():
        text += f" The replay gate keeps requests from version {version}: {reason}."
    return _done(text) | ({"stopped": loaded["stopped"]} if loaded["stopped"] else {})


def describe(context: RouteContext, req: falcon.Request, name: str, version: str | None = None) -> object:
    models = context.client.loads(check_name(name))
    if version == "all":
        return [_describe(context, each, name, [each]) for each in models]
    model = context.client.resolve(name, version)
    release = {"release": releases.describe(context.client, name)} if req.get_param_as_bool("release") else {}
    return _describe(context, model, name, [model] if version else models) | release


def _describe(
    context: RouteContext, model: ModelRecord, name: str, versions: list[ModelRecord]
) -> dict[str, Any]:
    notes = batching_notes.of(context.client.paths, (each.id for each in model.instances))
    return descriptions.describe(model, name, versions) | {"batchingOff": notes}


def update(context: RouteContext, req: falcon.Request, name: str, version: str | None = None) -> Response:
    require_multi_model(context)
    fields = read_fields(req)
    wait = take(fields, "synchronous", parsers.boolean, False)
    ignored = [key for key, parse in IGNORED_CHANGES.items() if take(fields, key, parse) is not None]
    if unknown := [key for key in fields if key not in CHANGEABLE]:
        raise BadRequest(f"{unknown[0]!r:.80} cannot be changed; these can: {', '.join(CHANGEABLE)}")
    if "min_worker" in fields:
        fields.setdefault("max_worker", None)
    if fields.keys() & RULE_SETTINGS:
        context.client.ensure(check_name(name))
    context.client.ask("update", name=check_name(name), version=version, changes=fields, wait=wait)
    status = f"Model {name} is {'updated' if wait else 'being updated'}."
    status += "".join(f" The field {key} is ignored." for key in ignored)
    return json_response({"status": status}, 200 if wait else 202)


def set_default(context: RouteContext, req: falcon.Request, name: str, version: str) -> object:
    require_multi_model(context)
    context.client.ensure(check_name(name))
    context.client.ask("update", name=name, version=None, changes={"default_version": version}, wait=False)
    return _done(f'Default version successfully updated for model "{name}" to "{version}"')


def rollback(context: RouteContext, req: falcon.Request, name: str) -> object:
    require_multi_model(context)
    context.client.ensure(check_name(name))
    done = context.client.ask("rollback", name=name)
    text = f"Model {name} is pinned to version {done['to']}, in place of version {done['from']}."
    return _done(text) | {"modelVersion": done["to"]}


def unload(context: RouteContext, req: falcon.Request, name: str, version: str | None = None) -> object:
    require_multi_model(context)
    context.client.ask("unload", name=check_name(name), version=None if version == "all" else version)
    return _done(f"Successfully unloaded model {name}.")


def require_multi_model(context: RouteContext) -> None:
    if not context.settings.multi_model:
        cause = "In single-model mode /models is read-only. Start with --multi-model to load and unload."
        raise falcon.HTTPMethodNotAllowed(["GET"], description=cause)


def load_options(fields: dict[str, Any]) -> dict[str, Any]:
    """The arguments that loading a model and a workflow share. Every field left over is a setting."""
    name = fields.pop("model_name", None)
    return {
        "synchronous": take(fields, "synchronous", parsers.boolean, True),
        "name": None if name is None else check_name(name),
        "version": take(fields, "model_version", parsers.version),
        "settings": {
            ours: value for key, value in fields.items() if (ours := SPELLINGS.get(key, key)) is not None
        },
    }


def _done(text: str) -> dict[str, object]:
    return {"success": text, "status": text}
