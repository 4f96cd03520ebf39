"""DJL Serving's workflow routes, and feedback for ensembles."""

from typing import Any

import falcon
import orjson

from mms.catalog import FEEDBACK
from mms.core.errors import BadRequest, NotFound
from mms.core.names import check_name
from mms.core.units import MIB
from mms.frontend import descriptions
from mms.frontend.fields import read_fields, read_text, take
from mms.frontend.route_context import App, RouteContext, send_json
from mms.frontend.routes.management import Routes, in_our_words
from mms.ipc.messages import JSON, Request
from mms.ipc.state import ModelRecord
from mms.settings import parsers


class _Routes(Routes):
    """Scaling and unloading are as for any model."""

    def on_get_all(self, req: falcon.Request, resp: falcon.Response) -> None:
        found = [each for each in self._client.state().models.values() if each.is_workflow]
        page, token = descriptions.page(sorted(found, key=lambda each: each.name), read_fields(req), 100)
        send_json(resp, {"workflows": [_summary(each) for each in page], **token})

    def on_post_all(self, req: falcon.Request, resp: falcon.Response) -> None:
        self._require_multi_model()
        fields = _read_registration(req)
        url, template = take(fields, "url", parsers.text), fields.pop("template", None)
        if bool(url) == bool(template):
            raise BadRequest("Send a workflow's definition as the body, or else one of url and template.")
        name, synchronous = fields.pop("model_name", None), take(fields, "synchronous", parsers.boolean, True)
        loaded = self._client.ask(
            "load_workflow",
            name=None if name is None else check_name(name),
            version=take(fields, "model_version", parsers.version),
            url=url or "inline",
            template=template if isinstance(template, str | None) else orjson.dumps(template).decode(),
            synchronous=synchronous,
            settings=in_our_words(fields),
        )
        status = f"Workflow {loaded['name']} is {'registered' if synchronous else 'loading'}."
        send_json(resp, {"status": status}, 200 if synchronous else 202)

    def on_get(
        self, req: falcon.Request, resp: falcon.Response, name: str, version: str | None = None
    ) -> None:
        loads = [
            each for each in self._client.loads(check_name(name)) if version in (None, "all", each.version)
        ]
        if not loads:
            raise NotFound(f"Workflow {name} version {version} is not loaded yet.")
        send_json(resp, [self._describe(each) for each in loads])

    def on_post_feedback(
        self, req: falcon.Request, resp: falcon.Response, name: str, version: str | None = None
    ) -> None:
        """With no fields, it only reports what has been learned."""
        body = orjson.dumps(read_fields(req, int(self._settings.max_body_mb * MIB)))
        self._client.ensure(check_name(name))
        model = self._client.resolve(name, version)
        if not model.is_workflow:
            raise BadRequest("Only an ensemble takes feedback.")
        request = Request(body, {"content-type": JSON}, operation=FEEDBACK)
        resp.content_type, resp.data = JSON, self._client.invoke(name, request, model.version).read()

    on_get_feedback = on_post_feedback

    def _describe(self, load: ModelRecord) -> dict[str, Any]:
        members = [
            each
            for each in self._client.state().models.values()
            if each.is_member and (each.name.partition(":")[0], each.version) == (load.name, load.version)
        ]
        # To DJL a plain model is a workflow of one step.
        models = members if load.is_workflow else [load]
        return {**_summary(load), "models": [_model(each) for each in models]}


def _read_registration(req: falcon.Request) -> dict[str, Any]:
    if "yaml" in (req.content_type or ""):
        return {**req.params, "template": read_text(req)}
    fields = read_fields(req)
    if "workflow" in fields or "ensemble" in fields:
        return {**req.params, "template": {key: fields[key] for key in fields if key not in req.params}}
    return fields


def _summary(load: ModelRecord) -> dict[str, Any]:
    error = {"error": load.error} if load.error else {}
    return {"workflowName": load.name, "version": load.version, "status": load.status, **error}


def _model(model: ModelRecord) -> dict[str, Any]:
    settings, described = model.settings, descriptions.describe(model, model.name, [model])
    groups: dict[int | None, list[dict[str, Any]]] = {}
    for worker in described["workers"]:
        groups.setdefault(worker["gpu"], []).append(worker)
    return {
        **descriptions.summary(model, model.name, with_status=True),
        "batchSize": settings.batch_size,
        "maxBatchDelayMillis": settings.max_batch_delay,
        "maxIdleSeconds": settings.max_idle_time,
        "queueSize": settings.job_queue_size,
        "workerGroups": [
            {
                "device": {
                    "deviceType": "cpu" if gpu is None else "gpu",
                    "deviceId": -1 if gpu is None else gpu,
                },
                "minWorkers": described["minWorkers"],
                "maxWorkers": described["maxWorkers"],
                "workers": workers,
            }
            for gpu, workers in groups.items()
        ],
    }


def add_routes(app: App, context: RouteContext) -> None:
    routes = _Routes(context)
    app.add_route("/workflows", routes, suffix="all")
    for path in ("/workflows/{name}", "/workflows/{name}/{version}"):
        app.add_route(path, routes)
        app.add_route(f"{path}/feedback", routes, suffix="feedback")
