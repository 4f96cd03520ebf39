"""The routes that only the status page calls. None loads a model, wakes one or counts as its traffic."""

from typing import Any

import falcon
import orjson

import mms
from mms.catalog import CONVENTIONS, RUNTIMES, Trait
from mms.core.errors import NotFound
from mms.core.logs import redact
from mms.core.samples import sample_request
from mms.core.signature import Signature, from_builtins
from mms.core.versions import NO_VERSION
from mms.frontend import descriptions, releases
from mms.frontend.route_context import RouteContext
from mms.ipc.state import ModelRecord, State
from mms.settings.model import ModelSettings

_DEFAULTS = vars(ModelSettings())
_ALWAYS_SHOWN = ("timeout", "batch_size", "job_queue_size", "device")
_MAX_SAMPLE = 1_000_000  # A longer text stalls a browser, and an image for ResNet fits.


def overview(context: RouteContext, req: falcon.Request) -> object:
    """Every load in brief, and the one whose key is `open` in full. Only that one's memory is read."""
    state = context.client.state()
    opened = state.models.get(req.get_param("open", default=""))
    return {
        "version": mms.__version__,
        "multiModel": context.settings.multi_model,
        "hasStore": bool(context.settings.store),
        "hasJobs": context.client.paths.jobs.exists(),
        "loads": _loads(state),
        "open": opened and _in_full(context, opened),
    }


def interface(context: RouteContext, req: falcon.Request) -> object:
    """What a model takes: its signatures or steps, and requests that fit."""
    key = req.get_param("key", required=True)
    if key not in context.client.state().models:
        raise NotFound(f"Model {key:.300} is not loaded yet.")
    found = context.client.ask("interface", key=key)
    return {
        "models": [_servable(name, from_builtins(each)) for name, each in found["models"].items()],
        "steps": found.get("steps", []),
        "sample": _sample(from_builtins(found.get("input") or {})),
    }


def templates(context: RouteContext, req: falcon.Request) -> object:
    return context.client.ask("templates")


def _loads(state: State) -> list[dict[str, Any]]:
    """A load that workflows share is listed once, under the name that its metrics and log lines have."""
    loads: dict[tuple[str, float], dict[str, Any]] = {}
    for model in sorted(state.models.values(), key=lambda each: each.is_member):
        if not model.is_shadow:
            load = loads.setdefault((model.own_name or model.name, model.created), _in_brief(model))
            workflow = model.name.partition(":")[0]
            if model.is_member and workflow not in load["memberOf"]:
                load["memberOf"].append(workflow)
    return list(loads.values())


def _in_brief(model: ModelRecord) -> dict[str, Any]:
    runtime = RUNTIMES[model.runtime].title if Trait.TENSORS in model.traits else ""
    has_version_in_key = model.key != model.name
    return {
        "key": model.key,
        "name": model.own_name or model.name,
        "created": model.created,
        "version": model.version,
        "path": f"{model.name}/{model.version if has_version_in_key else NO_VERSION}",
        "folders": model.folder_versions if model.version else model.servables.get(model.name, []),
        "status": model.status,
        "convention": model.convention,
        "kind": " + ".join(filter(None, (runtime, CONVENTIONS[model.convention].title))),
        "hasUserCode": Trait.USER_CODE in model.traits,
        "isMember": model.is_member,
        "isCompanion": model.is_companion,
        "memberOf": [],
        "ready": len(model.ready),
        "wanted": model.settings.min_worker,
        "restarts": model.restarts,
    }


def _in_full(context: RouteContext, model: ModelRecord) -> dict[str, Any]:
    settings = {
        name: redact(value if isinstance(value, str) else orjson.dumps(value, default=str).decode())
        for name, value in vars(model.settings).items()
        if name in _ALWAYS_SHOWN or value != _DEFAULTS[name]
    }
    try:
        release = None if model.is_member else releases.describe(context.client, model.name)
    except NotFound:  # It was unloaded a moment ago.
        release = None
    described = descriptions.describe(model, model.name, [model])
    return described | {"key": model.key, "settings": settings, "release": release}


def _servable(name: str, signatures: list[Signature]) -> dict[str, Any]:
    ports = [
        {"signature": each.name, "role": role, "name": key, "type": str(spec)}
        for each in signatures
        for role, side in (("input", each.inputs), ("output", each.outputs))
        for key, spec in side.items()
    ]
    return {
        "name": name,
        "columns": signatures[0].matrix_columns if signatures else "",
        "ports": ports,
        "sample": _sample(signatures),
    }


def _sample(signatures: list[Signature]) -> str | None:
    sample = sample_request(signatures[0]) if signatures else None
    return sample.body if sample and len(sample.body) <= _MAX_SAMPLE else None
