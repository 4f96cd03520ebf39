"""Loading, listing, describing, scaling and unloading models."""

from typing import Any

import falcon

from mms.core.errors import BadRequest
from mms.core.names import check_name
from mms.frontend import descriptions
from mms.frontend.fields import read_fields, take
from mms.frontend.route_context import App, RouteContext, send_json
from mms.ipc.messages import JSON
from mms.settings import parsers

# Other servers' names for our settings. None marks one that has no meaning here.
SPELLINGS = {
    "initial_workers": "min_worker",
    "response_timeout": "timeout",
    "load_on_devices": "device",
    "runtime": None,
    "engine": None,
}
CHANGEABLE = ("min_worker", "max_worker", "max_idle_time", "version_policy", "default_version", "pinned")


class Routes:
    is_management = True

    def __init__(self, context: RouteContext) -> None:
        self._settings = context.settings
        self._client = context.client

    def on_get_all(self, req: falcon.Request, resp: falcon.Response) -> None:
        fields = read_fields(req)
        # No one body suits all: clients of AWS's container count the keys, and the others want a list.
        paged = self._settings.list_format == "paged" or "limit" in fields
        listed = paged or req.has_param("next_page_token") or JSON in (req.get_header("Accept") or "").lower()
        models = self._client.state().models.values()
        entries = [(name, model) for model in models for name in self._names_of(model.name, model.servables)]
        entries.sort(key=lambda entry: entry[0])
        page, token = descriptions.page(entries, fields, 100 if paged else len(entries))
        body: dict[str, Any] = {} if paged else descriptions.statuses(page)
        if listed:
            body["models"] = [descriptions.summary(model, name, with_status=paged) for name, model in page]
        send_json(resp, body | token)

    def on_post_all(self, req: falcon.Request, resp: falcon.Response) -> None:
        self._require_multi_model()
        fields = read_fields(req)
        if not (url := take(fields, "url", parsers.text)):
            raise BadRequest("The load request has no url.")
        given = fields.pop("model_name", None)
        synchronous = take(fields, "synchronous", parsers.boolean, True)
        loaded = self._client.ask(
            "load",
            name=None if given is None else check_name(given),
            name_from_url=req.has_param("url"),
            version=take(fields, "model_version", parsers.version),
            url=url,
            synchronous=synchronous,
            settings=in_our_words(fields),
        )
        if not synchronous:
            send_json(resp, {"status": f"Model {loaded['name']} is loading."}, 202)
            return
        where = (
            ", listening on rest port {rest_port} and grpc port {grpc_port}" if loaded["rest_port"] else ""
        )
        _send_done(resp, ("Successfully loaded model {name}" + where + ".").format_map(loaded))

    def on_get(
        self, req: falcon.Request, resp: falcon.Response, name: str, version: str | None = None
    ) -> None:
        loads = self._client.loads(check_name(name))
        if version == "all":
            send_json(resp, [descriptions.describe(each, name, [each]) for each in loads])
        else:
            model = self._client.resolve(name, version)
            send_json(resp, descriptions.describe(model, name, [model] if version else loads))

    def on_put(
        self, req: falcon.Request, resp: falcon.Response, name: str, version: str | None = None
    ) -> None:
        self._require_multi_model()
        fields = read_fields(req)
        wait = take(fields, "synchronous", parsers.boolean, False)
        if unknown := [key for key in fields if key not in CHANGEABLE]:
            raise BadRequest(f"{unknown[0]!r:.80} cannot be changed; these can: {', '.join(CHANGEABLE)}")
        if "min_worker" in fields:
            fields.setdefault("max_worker", None)
        if "default_version" in fields:
            self._client.resolve(check_name(name), str(fields["default_version"]))
            fields.setdefault("version_policy", "pinned")
        self._client.ask("update", name=check_name(name), version=version, changes=fields, wait=wait)
        send_json(
            resp,
            {"status": f"Model {name} is {'updated' if wait else 'being updated'}."},
            200 if wait else 202,
        )

    def on_delete(
        self, req: falcon.Request, resp: falcon.Response, name: str, version: str | None = None
    ) -> None:
        self._require_multi_model()
        self._client.ask("unload", name=check_name(name), version=None if version == "all" else version)
        _send_done(resp, f"Successfully unloaded model {name}.")

    def _names_of(self, name: str, servables: dict[str, list[int]]) -> list[str]:
        """A single-model server lists every model under its folder."""
        return list(servables) if name in servables and not self._settings.multi_model else [name]

    def _require_multi_model(self) -> None:
        if not self._settings.multi_model:
            cause = "In single-model mode /models is read-only. Start with --multi-model to load and unload."
            raise falcon.HTTPMethodNotAllowed(["GET"], description=cause)


def in_our_words(fields: dict[str, Any]) -> dict[str, Any]:
    return {ours: value for key, value in fields.items() if (ours := SPELLINGS.get(key, key)) is not None}


def _send_done(resp: falcon.Response, text: str) -> None:
    send_json(resp, {"success": text, "status": text})


def add_routes(app: App, context: RouteContext) -> None:
    routes = Routes(context)
    app.add_route("/models", routes, suffix="all")
    app.add_route("/models/{name}", routes)
    app.add_route("/models/{name}/{version}", routes)
