"""The status page: its files, which hold no data, and the two routes that only it calls."""

from pathlib import Path
from typing import Any

import falcon
import orjson

import mms
from mms.core.errors import NotFound, Unavailable
from mms.core.logs import redact
from mms.core.samples import sample_request
from mms.core.signature import Signature, from_builtins
from mms.frontend import descriptions
from mms.frontend.route_context import App, RouteContext, send_json
from mms.ipc.state import ModelRecord
from mms.settings.model import ModelSettings

_FOLDER = Path(__file__).parents[1] / "ui"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_DEFAULTS = vars(ModelSettings())
_ALWAYS_SHOWN = ("timeout", "batch_size", "job_queue_size", "device")
_MAX_SAMPLE = 1_000_000  # a longer text stalls a browser; an image for ResNet fits


class _File:
    def __init__(self, path: Path) -> None:
        # Read now, so that an upgrade on disk cannot pair a newer page with this server.
        self._content = path.read_bytes()
        self._type = f"{_TYPES[path.suffix]}; charset=utf-8"

    def on_get(self, req: falcon.Request, resp: falcon.Response) -> None:
        resp.set_headers(_HEADERS)
        resp.content_type, resp.data = self._type, self._content

    def on_get_slashed(self, req: falcon.Request, resp: falcon.Response) -> None:
        # The page's links are relative, so that it works under a proxy's prefix.
        resp.status, resp.location = 308, "../ui"


class _Routes:
    is_management = True

    def __init__(self, context: RouteContext) -> None:
        self._settings = context.settings
        self._client = context.client

    def on_get_overview(self, req: falcon.Request, resp: falcon.Response) -> None:
        """Every load in brief, and the one whose key is `open` in full: only that one's memory is read."""
        state = self._client.state()
        opened = state.models.get(req.get_param("open", default=""))
        body = {
            "version": mms.__version__,
            "multiModel": self._settings.multi_model,
            "hasStore": bool(self._settings.store),
            "loads": [_in_brief(each) for each in state.models.values()],
            "open": opened and _in_full(opened),
        }
        send_json(resp, body)

    def on_get_signatures(self, req: falcon.Request, resp: falcon.Response) -> None:
        """It neither loads a model from the store nor wakes one that has no instance."""
        key = req.get_param("key", required=True)
        if not (model := self._client.state().models.get(key)):
            raise NotFound(f"Model {key:.300} is not loaded yet.")
        if not model.ready:
            raise Unavailable(f"Model {key} has no instance to ask.")
        found = self._client.ask("signatures", key=key)["models"]
        send_json(resp, {"models": [_interface(name, from_builtins(each)) for name, each in found.items()]})


def _in_brief(model: ModelRecord) -> dict[str, Any]:
    return {
        "key": model.key,
        "name": model.name,
        "version": model.version,
        "status": model.status,
        "runtime": model.runtime,
        "convention": model.convention,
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


def add_routes(app: App, context: RouteContext) -> None:
    page = _File(_FOLDER / "index.html")
    app.add_route("/ui", page)
    app.add_route("/ui/", page, suffix="slashed")
    for path in _FOLDER.iterdir():
        if path.suffix in _TYPES and path.suffix != ".html":
            app.add_route(f"/ui/{path.name}", _File(path))
    routes = _Routes(context)
    for name in ("overview", "signatures"):
        app.add_route(f"/ui/{name}", routes, suffix=name)
