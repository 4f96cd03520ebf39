"""Batch jobs, in Cortex's format. The runner does the work."""

import contextlib
import re
from typing import Any

import falcon
import orjson

from mms.core.errors import BadRequest, NotFound, Unavailable, from_wire
from mms.core.units import MIB
from mms.frontend.fields import read_fields, take
from mms.frontend.route_context import App, RouteContext, send_json
from mms.ipc.frames import Channel
from mms.ipc.messages import JSON
from mms.settings import parsers

_INPUTS = ("item_list", "file_path_lister", "delimited_files")
_LARGEST_SUBMISSION = 10 * MIB
_ATTEMPTS = parsers.integer(1, 100)


class _Routes:
    is_management = True

    def __init__(self, context: RouteContext) -> None:
        self._settings, self._client = context.settings, context.client

    def on_post_all(self, req: falcon.Request, resp: falcon.Response) -> None:
        fields = read_fields(req, _LARGEST_SUBMISSION)
        dry_run = take(fields, "dryRun", parsers.boolean, False)
        job, (source, items) = self._job(fields), _input(fields)
        _refuse_others(fields, "a job")
        self._ask(resp, "submit", job=job, source=source, items=items, dry_run=dry_run)

    def on_get_all(self, req: falcon.Request, resp: falcon.Response) -> None:
        if req.has_param("jobID"):
            self.on_get(req, resp, req.get_param("jobID") or "")
        elif self._has_jobs():
            self._ask(resp, "list", **_page(req))
        else:
            send_json(resp, {"jobs": []})

    def on_delete_all(self, req: falcon.Request, resp: falcon.Response) -> None:
        self.on_delete(req, resp, req.get_param("jobID", required=True))

    def on_get(self, req: falcon.Request, resp: falcon.Response, job_id: str) -> None:
        self._ask_about(job_id, resp, "report", **_page(req))

    def on_delete(self, req: falcon.Request, resp: falcon.Response, job_id: str) -> None:
        self._ask_about(job_id, resp, "stop")

    def _job(self, fields: dict[str, Any]) -> dict[str, Any]:
        queue = take(fields, "sqs_url", parsers.text, self._settings.job_queue)
        attempts = 3
        if dead_letters := take(fields, "sqs_dead_letter_queue", _mapping):
            if not queue:
                raise BadRequest(
                    "sqs_dead_letter_queue needs sqs_url; without it, the report lists failures."
                )
            if not (arn := take(dead_letters, "arn", _queue_arn)):
                raise BadRequest("sqs_dead_letter_queue has no arn.")
            attempts = take(dead_letters, "max_receive_count", _ATTEMPTS, attempts)
            _refuse_others(dead_letters, "sqs_dead_letter_queue")
            dead_letters = {"arn": arn, "max_receive_count": attempts}
        return {
            "model": take(fields, "model", parsers.text) or self._client.only_model(),
            "model_version": take(fields, "model_version", parsers.version),
            "output": take(fields, "output", parsers.text),
            "workers": take(fields, "workers", parsers.integer(1, 64), 1),
            "attempts": take(fields, "attempts", _ATTEMPTS, attempts),
            "timeout": take(fields, "timeout", parsers.number(0.001, 1e9)),
            "payload": take(fields, "payload", parsers.choice("instances", "list")),
            "config": take(fields, "config", _mapping, {}),
            "sqs_url": queue,
            "sqs_dead_letter_queue": dead_letters or None,
        }

    def _has_jobs(self) -> bool:
        """Asked first, so that looking does not start the runner."""
        return bool(self._client.ask("has_jobs")["answer"])

    def _ask_about(self, job_id: str, resp: falcon.Response, command: str, **arguments: object) -> None:
        if not self._has_jobs():
            raise NotFound(f"There is no job {job_id!r:.80}.")
        self._ask(resp, command, job_id=job_id, **arguments)

    def _ask(self, resp: falcon.Response, command: str, **arguments: object) -> None:
        try:
            request = orjson.dumps(arguments)
        except TypeError as error:
            raise BadRequest(f"The request cannot be passed on: {error}") from None
        address = self._client.ask("start_runner")["socket"]
        try:
            timeout_s = self._settings.model.load_timeout  # the store may have to load the model
            with contextlib.closing(Channel.connect(address, timeout_s)) as channel:
                channel.send({"command": command}, request)
                head, body = channel.receive()
        except OSError as error:
            raise Unavailable(f"The job runner did not answer: {error}") from None
        if "error" in head:
            raise from_wire(head)
        resp.content_type, resp.data = JSON, body


def _input(fields: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    given = {kind: value for kind in _INPUTS if (value := take(fields, kind, _mapping)) is not None}
    if len(given) != 1:
        raise BadRequest(f"A job needs exactly one of {', '.join(_INPUTS)}.")
    kind, section = given.popitem()
    source = {"kind": kind, "batch_size": take(section, "batch_size", parsers.integer(1), 1)}
    items = []
    if kind == "item_list":
        if not isinstance(items := section.pop("items", None), list) or not items:
            raise BadRequest("item_list needs items, as a list that is not empty.")
    else:
        source["paths"] = take(section, "paths", _texts, []) + take(section, "s3_paths", _texts, [])
        source |= {key: take(section, key, _texts, []) for key in ("includes", "excludes")}
        if not source["paths"]:
            raise BadRequest(f"{kind} needs paths, as a list of files, folders or s3:// prefixes.")
    _refuse_others(section, kind)
    return source, items


def _page(req: falcon.Request) -> dict[str, int]:
    fields = read_fields(req)
    return {
        "limit": take(fields, "limit", parsers.integer(0, 1000), 100),
        "offset": take(fields, "offset", parsers.integer(0), 0),
    }


def _refuse_others(fields: dict[str, Any], owner: str) -> None:
    if fields:
        raise BadRequest(f"{next(iter(fields))!r:.80} is not a field of {owner}.")


def _mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("an object")
    return value


def _texts(value: object) -> list[str]:
    if not isinstance(value, list):
        raise ValueError("a list")
    return [parsers.text(each) for each in value]


def _queue_arn(value: object) -> str:
    if not re.fullmatch(r"arn:[\w-]+:sqs:[\w-]+:\d+:[\w.-]+", str(value)):
        raise ValueError("a queue's ARN")
    return str(value)


def add_routes(app: App, context: RouteContext) -> None:
    routes = _Routes(context)
    app.add_route("/jobs", routes, suffix="all")
    app.add_route("/jobs/{job_id}", routes)
