"""DJL Serving's workflow routes, and feedback for ensembles. Scaling and unloading are as for models."""

import json
from typing import Any

import falcon
import orjson

from mms.catalog import FEEDBACK
from mms.core.documents import read_json
from mms.core.errors import BadRequest, NotFound
from mms.core.names import check_name
from mms.core.units import MIB
from mms.frontend import descriptions
from mms.frontend.fields import parse_fields, read_fields, read_text, take
from mms.frontend.route_context import RouteContext, json_response
from mms.frontend.routes.management import load_options, require_multi_model
from mms.ipc.messages import JSON, Request, Response
from mms.ipc.state import ModelRecord
from mms.settings import parsers


def list_workflows(context: RouteContext, req: falcon.Request) -> object:
    found = [each for each in context.client.state().models.values() if each.is_workflow]
    page, token = descriptions.page(sorted(found, key=lambda each: each.name), read_fields(req), 100)
    return {"workflows": [_summary(each) for each in page], **token}


def register(context: RouteContext, req: falcon.Request) -> Response:
    require_multi_model(context)
    fields = _read_registration(req)
    url, template = take(fields, "url", parsers.text), fields.pop("template", None)
    if bool(url) == bool(template):
        raise BadRequest("Send a workflow's definition as the body, or else one of url and template.")
    if not isinstance(template, str | None):
        template = orjson.dumps(template).decode()
    options = load_options(fields)
    name = context.client.ask("load_workflow", url=url or "inline", template=template, **options)["name"]
    if options["synchronous"]:
        return json_response({"status": f"Workflow {name} is registered."})
    return json_response({"status": f"Workflow {name} is loading."}, 202)


def describe(context: RouteContext, req: falcon.Request, name: str, version: str | None = None) -> object:
    found = [
        each for each in context.client.loads(check_name(name)) if version in (None, "all", each.version)
    ]
    if not found:
        raise NotFound(f"Workflow {name} version {version} is not loaded yet.")
    return [_summary(each) | {"models": list(map(_model, _members(context, each)))} for each in found]


def feedback(context: RouteContext, req: falcon.Request, name: str, version: str | None = None) -> Response:
    """With no fields, it only reports what has been learned."""
    body = orjson.dumps(read_fields(req, int(context.settings.max_body_mb * MIB)))
    context.client.ensure(check_name(name))
    model = context.client.resolve(name, version)
    if not model.is_workflow:
        raise BadRequest("Only an ensemble takes feedback.")
    request = Request(body, {"content-type": JSON}, operation=FEEDBACK)
    return Response(context.client.invoke(name, request, model.version).read())


def _members(context: RouteContext, workflow: ModelRecord) -> list[ModelRecord]:
    if not workflow.is_workflow:  # To DJL, a plain model is a workflow of one step.
        return [workflow]
    return [
        each
        for each in context.client.state().models.values()
        if each.is_member and (each.name.partition(":")[0], each.version) == (workflow.name, workflow.version)
    ]


def _read_registration(req: falcon.Request) -> dict[str, Any]:
    """A definition is passed on as it was typed, because a JSON parser drops repeated keys and zeros."""
    text = read_text(req)
    if "yaml" in (req.content_type or ""):
        return {**req.params, "template": text}
    fields = parse_fields(req, text)
    if "workflow" in fields or "ensemble" in fields:
        return {**req.params, "template": text}
    if isinstance(fields.get("template"), dict):
        try:
            content, repeats = read_json(text.strip())
            fields["template"] = json.dumps(content["template"])
        except RecursionError:
            raise BadRequest("The workflow is not valid: it is nested too deeply") from None
        if repeats:
            raise BadRequest(f"The workflow is not valid: {repeats[0]}")
    return fields


def _summary(workflow: ModelRecord) -> dict[str, Any]:
    error = {"error": workflow.error} if workflow.error else {}
    return {"workflowName": workflow.name, "version": workflow.version, "status": workflow.status, **error}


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
