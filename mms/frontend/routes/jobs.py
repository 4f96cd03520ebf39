"""Batch jobs, in Cortex's format. The runner does the work."""

import contextlib
import json
import re
from typing import Any

import falcon
import orjson

from mms.core.errors import BadRequest, NotFound, Unavailable, from_wire
from mms.core.units import MIB
from mms.frontend.fields import read_fields, take
from mms.frontend.route_context import RouteContext
from mms.ipc.frames import Channel
from mms.ipc.messages import Response
from mms.settings import parsers

_INPUTS = ("item_list", "file_path_lister", "delimited_files")
_MAX_SUBMISSION = 10 * MIB
_MAX_LEVELS = 250
_ATTEMPTS = parsers.integer(1, 100)


def submit(context: RouteContext, req: falcon.Request) -> Response:
    fields = read_fields(req, _MAX_SUBMISSION, long_integers=True)
    dry_run = take(fields, "dryRun", parsers.boolean, False)
    job, (source, items) = _job(context, fields), _input(fields)
    _refuse_others(fields, "a job")
    return _ask(context, "submit", job=job, source=source, items=items, dry_run=dry_run)


def list_jobs(context: RouteContext, req: falcon.Request) -> object:
    if req.has_param("jobID"):
        return report(context, req, req.get_param("jobID") or "")
    return _ask(context, "list_jobs", **_page(req)) if _has_jobs(context) else {"jobs": []}


def report(context: RouteContext, req: falcon.Request, job_id: str) -> Response:
    return _ask_about(context, job_id, "report", **_page(req))


def stop(context: RouteContext, req: falcon.Request, job_id: str = "") -> Response:
    return _ask_about(context, job_id or req.get_param("jobID", required=True), "stop")


def _has_jobs(context: RouteContext) -> bool:
    """This is asked first, so that a look at the jobs does not start the runner."""
    return bool(context.client.ask("has_jobs")["answer"])


def _ask_about(context: RouteContext, job_id: str, command: str, **arguments: object) -> Response:
    if not _has_jobs(context):
        raise NotFound(f"There is no job {job_id!r:.80}.")
    return _ask(context, command, job_id=job_id, **arguments)


def _ask(context: RouteContext, command: str, **arguments: object) -> Response:
    request = _encode(arguments)
    address = context.client.ask("start_runner")["socket"]
    try:
        timeout_s = context.settings.model.load_timeout  # The store may have to load the model.
        with contextlib.closing(Channel.connect(address, timeout_s)) as channel:
            channel.send({"command": command}, request)
            head, body = channel.receive()
    except OSError as error:
        raise Unavailable(f"The job runner did not answer: {error}") from None
    if "error" in head:
        raise from_wire(head)
    return Response(body)


def _encode(arguments: object) -> bytes:
    with contextlib.suppress(TypeError):  # orjson refuses long integers, and deep nesting.
        return orjson.dumps(arguments)
    level = [arguments]
    for _ in range(_MAX_LEVELS):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [inner for each in nested for inner in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise BadRequest(f"The request is nested more than {_MAX_LEVELS} levels deep.")
    return json.dumps(arguments).encode()


def _job(context: RouteContext, fields: dict[str, Any]) -> dict[str, Any]:
    queue = take(fields, "sqs_url", parsers.text, context.settings.job_queue)
    attempts = 3
    if dead_letters := take(fields, "sqs_dead_letter_queue", _mapping):
        if not queue:
            raise BadRequest("sqs_dead_letter_queue needs sqs_url; without it, the report lists failures.")
        if not (arn := take(dead_letters, "arn", _queue_arn)):
            raise BadRequest("sqs_dead_letter_queue has no arn.")
        attempts = take(dead_letters, "max_receive_count", _ATTEMPTS, attempts)
        _refuse_others(dead_letters, "sqs_dead_letter_queue")
        dead_letters = {"arn": arn, "max_receive_count": attempts}
    return {
        "model": take(fields, "model", parsers.text) or context.client.only_model(),
        "model_version": take(fields, "model_version", parsers.version),
        "output": take(fields, "output", parsers.text),
        "workers": take(fields, "workers", parsers.integer(1, 64), 1),
        "attempts": take(fields, "attempts", _ATTEMPTS, attempts),
        "timeout": take(fields, "timeout", parsers.number(0.001, 1e9)),
        "payload": take(fields, "payload", parsers.choice("instances", "list", "csv")),
        "id_column": take(fields, "id_column", parsers.text),
        "set_aside": take(fields, "set_aside", parsers.boolean, False),
        "config": take(fields, "config", _mapping, {}),
        "sqs_url": queue,
        "sqs_dead_letter_queue": dead_letters or None,
    }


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
        if kind == "delimited_files":
            source["format"] = take(section, "format", parsers.choice("jsonl", "csv"))
            source["header"] = take(section, "header", parsers.boolean)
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
