"""The status page: its files, which hold no data, and the two routes that only it calls."""

from pathlib import Path
from typing import Any

import falcon
import orjson

import mms
from mms.catalog import Trait
from mms.core.errors import NotFound, Unavailable
from mms.core.logs import redact
from mms.core.samples import sample_request
from mms.core.signature import Signature, from_builtins
from mms.frontend import descriptions
from mms.frontend.route_context import RouteContext
from mms.ipc.messages import Response
from mms.ipc.state import ModelRecord
from mms.settings.model import ModelSettings

_FOLDER = Path(__file__).parents[1] / "ui"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# The files are read now, so that an upgrade on disk cannot pair a newer page with this server.
_PAGE = (_FOLDER / "index.html").read_bytes()
_ASSETS = {each.name: each.read_bytes() for each in _FOLDER.iterdir() if each.suffix in _TYPES}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_DEFAULTS = vars(ModelSettings())
_ALWAYS_SHOWN = ("timeout", "batch_size", "job_queue_size", "device")
_MAX_SAMPLE = 1_000_000  # A longer text stalls a browser, and an image for ResNet fits.


def page(context: RouteContext, req: falcon.Request) -> Response:
    return Response(_PAGE, "text/html; charset=utf-8", headers=_HEADERS)


def redirect(context: RouteContext, req: falcon.Request) -> Response:
    """The page's links are relative, so that it works under a proxy's prefix."""
    return Response(b"", status=308, headers={"location": "../ui"})


def asset(context: RouteContext, req: falcon.Request, file: str) -> Response:
    if file not in _ASSETS:
        raise NotFound("Not Found")
    return Response(_ASSETS[file], f"{_TYPES[Path(file).suffix]}; charset=utf-8", headers=_HEADERS)


def overview(context: RouteContext, req: falcon.Request) -> object:
    """Every model in brief, and the one whose key is `open` in full. Only that one's memory is read."""
    state = context.client.state()
    opened = state.models.get(req.get_param("open", default=""))
    return {
        "version": mms.__version__,
        "multiModel": context.settings.multi_model,
        "hasStore": bool(context.settings.store),
        "loads": [_in_brief(each) for each in state.models.values() if not each.is_shadow],
        "open": opened and _in_full(opened),
    }


def signatures(context: RouteContext, req: falcon.Request) -> object:
    """It neither loads a model from the store nor wakes one that has no instance."""
    key = req.get_param("key", required=True)
    if not (model := context.client.state().models.get(key)):
        raise NotFound(f"Model {key:.300} is not loaded yet.")
    if not model.ready:
        raise Unavailable(f"Model {key} has no instance to ask.")
    found = context.client.ask("signatures", key=key)["models"]
    return {"models": [_interface(name, from_builtins(each)) for name, each in found.items()]}


def _in_brief(model: ModelRecord) -> dict[str, Any]:
    return {
        "key": model.key,
        "name": model.name,
        "version": model.version,
        "status": model.status,
        "runtime": model.runtime,
        "convention": model.convention,
        "hasTensors": Trait.TENSORS in model.traits,
        "hasUserCode": Trait.USER_CODE in model.traits,
        "isMember": model.is_member,
        "ready": len(model.ready),
        "wanted": model.settings.min_worker,
    }


def _in_full(model: ModelRecord) -> dict[str, Any]:
    settings = {
        name: redact(value if isinstance(value, str) else orjson.dumps(value, default=str).decode())
        for name, value in vars(model.settings).items()
        if name in _ALWAYS_SHOWN or value != _DEFAULTS[name]
    }
    return descriptions.describe(model, model.name, [model]) | {"key": model.key, "settings": settings}


def _interface(name: str, signatures: list[Signature]) -> dict[str, Any]:
    sample = sample_request(signatures[0]) if signatures else None
    ports = [
        {"signature": each.name, "role": role, "name": key, "type": str(spec)}
        for each in signatures
        for role, side in (("input", each.inputs), ("output", each.outputs))
        for key, spec in side.items()
    ]
    body = sample.body if sample and len(sample.body) <= _MAX_SAMPLE else None
    return {"name": name, "ports": ports, "sample": body}
