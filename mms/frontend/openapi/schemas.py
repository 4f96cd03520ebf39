"""The bodies of requests and replies, in JSON Schema."""

import typing
from collections.abc import Iterable

from mms.core.names import NAME
from mms.frontend.route_context import Schema
from mms.frontend.routes.management import CHANGEABLE, IGNORED_CHANGES, SPELLINGS
from mms.ipc.state import InstanceState, ModelStatus
from mms.settings.model import MODEL_SETTINGS, ModelSettings

TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
NUMBER: Schema = {"type": "number"}
BOOLEAN: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object"}
MODEL_NAME = TEXT | {"pattern": f"^{NAME.pattern}$"}


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def record(required: dict[str, Schema], /, **optional: Schema) -> Schema:
    return OBJECT | {"properties": required | optional} | ({"required": list(required)} if required else {})


def noted(schema: Schema, description: str) -> Schema:
    return schema | {"description": description}


def _nullable(schema: Schema) -> Schema:
    return schema | {"type": [schema["type"], "null"]}


def _enum(words: Iterable[str]) -> Schema:
    return TEXT | {"enum": list(words)}


def _settings() -> dict[str, Schema]:
    """Defaults are left out, because they are the operator's and this document needs no token."""
    kinds = {str: TEXT, int: INTEGER, float: NUMBER, bool: BOOLEAN}
    hints = typing.get_type_hints(ModelSettings)
    result = {}
    for name, declaration in MODEL_SETTINGS.items():
        schema = kinds[(typing.get_args(hints[name]) or [hints[name]])[0]]
        if "JSON" in declaration.metavar:
            schema = {"type": ["string", "object", "array"]}
        elif declaration.metavar.islower():  # It spells out the choices.
            schema = _enum(declaration.metavar.split("|"))
        result[name] = noted(schema, declaration.help)
    return result


_SETTINGS = _settings()
_STATUS = _enum(ModelStatus)
_NAMED = {"modelName": TEXT, "modelUrl": TEXT}
_WORKFLOW = {"workflowName": TEXT, "version": _nullable(TEXT), "status": _STATUS}
_BATCH_SIZE = noted(INTEGER, "Items in one call. Default: 1.")
_FILES = record(
    {}, **dict.fromkeys(("paths", "s3_paths", "includes", "excludes"), array(TEXT)), batch_size=_BATCH_SIZE
)
_CSV_OPTIONS = {"format": _enum(("jsonl", "csv")), "header": BOOLEAN}

_URL = noted(TEXT, "A folder or archive under a model root, or an allowed URL.")
_LOAD_OPTIONS = {
    "model_name": noted(MODEL_NAME, "Default: the name that the model declares."),
    "model_version": noted(TEXT, "One of several versions under the name."),
    "synchronous": noted(BOOLEAN, "With false, the reply is 202 at once."),
    **_SETTINGS,
    **{
        theirs: noted(_SETTINGS[ours], f"Stands for `{ours}`.") if ours else noted(TEXT, "Ignored.")
        for theirs, ours in SPELLINGS.items()
    },
}
_CHANGES = {name: _SETTINGS[name] for name in CHANGEABLE} | {
    "synchronous": noted(BOOLEAN, "With true, the reply is 200 once it is done."),
    **dict.fromkeys(IGNORED_CHANGES, noted(INTEGER, "Ignored, as by multi-model-server.")),
}

SCHEMAS = {
    "Error": record(
        {"error": noted(TEXT, "The cause.")},
        code=INTEGER,
        type=TEXT,
        message=TEXT,
        similar_models=array(TEXT),
    ),
    "Done": record({"status": TEXT}, success=TEXT, modelVersion=TEXT, stopped=OBJECT),
    "LoadRequest": record({"url": _URL}, **_LOAD_OPTIONS),
    "Changes": record({}, **_CHANGES),
    "Health": OBJECT
    | {
        "additionalProperties": record(
            {"status": _enum(("Healthy", "Unhealthy", "PENDING", "FAILED"))}, error=TEXT
        )
    },
    "ExecutionParameters": record(
        {}, MaxConcurrentTransforms=INTEGER, BatchStrategy=TEXT, MaxPayloadInMB=INTEGER
    ),
    "VersionStatuses": record(
        {
            "model_version_status": array(
                record(
                    {
                        "version": TEXT,
                        "state": TEXT,
                        "status": record({"error_code": TEXT, "error_message": TEXT}),
                    }
                )
            )
        }
    ),
    "Summary": record(_NAMED, modelVersion=TEXT, status=_STATUS),
    "ModelList": record({}, models=array(ref("Summary")), nextPageToken=TEXT)
    | {"additionalProperties": ref("VersionStatuses")},
    "Instance": record(
        {
            "id": TEXT,
            "status": _enum(InstanceState),
            "startTime": TEXT | {"format": "date-time"},
            "startMode": noted(_nullable(TEXT), "template, preloaded or cold."),
            "start": noted(_nullable(TEXT), "The same in words, with the reason."),
            "memoryUsage": noted(INTEGER, "Proportional set size, in bytes."),
            **dict.fromkeys(("pid", "restPort", "grpcPort", "gpu", "gpuMemoryUsage"), _nullable(INTEGER)),
        }
    ),
    "Model": record(
        {
            "model": ref("VersionStatuses"),
            **_NAMED,
            "status": _STATUS,
            "lastError": noted(_nullable(TEXT), "The latest failure, also once the model has recovered."),
            "notes": noted(array(TEXT), "How it was loaded, and what may be wrong."),
            "engine": _nullable(TEXT),
            "runtime": TEXT,
            **dict.fromkeys(("minWorkers", "maxWorkers", "batchSize"), INTEGER),
            "maxBatchDelay": noted(NUMBER, "In milliseconds."),
            "workers": array(ref("Instance")),
        },
        batchingOff=noted(array(TEXT), "Why requests are not merged, despite `batch_size`."),
        modelVersion=TEXT,
        error=TEXT,
        versions=array(ref("Summary")),
        release=noted(OBJECT, "The policy, and each version's share and figures."),
    ),
    "Store": record(
        {"models": array(record(_NAMED | {"status": _enum((*ModelStatus, "CACHED", "STORED"))}))},
        nextPageToken=TEXT,
    ),
    "Log": record(
        {
            "lines": array(
                record(
                    {"seq": INTEGER, "time": NUMBER, "level": TEXT, "model": _nullable(TEXT), "message": TEXT}
                )
            ),
            "next": noted(INTEGER, "Pass it as `after` to follow."),
        }
    ),
    "Tensors": record({}, signature_name=TEXT, instances=array({}), inputs={}),
    "Examples": record({"examples": array(OBJECT)}, signature_name=TEXT, context=OBJECT),
    "WorkflowRequest": noted(
        record({}, url=_URL, template={"type": ["string", "object"]}, **_LOAD_OPTIONS),
        "One of `url` and `template`, or else the definition itself, which has `workflow` or `ensemble`.",
    ),
    "WorkflowList": record({"workflows": array(record(_WORKFLOW, error=TEXT))}, nextPageToken=TEXT),
    "Workflow": record(_WORKFLOW | {"models": array(ref("Summary"))}, error=TEXT),
    "Feedback": noted(
        record({}, id=TEXT, instances=array({}), labels=array({})),
        "`labels`, with the `id` of a reply or with `instances`.",
    ),
    "JobRequest": record(
        {},
        model=TEXT,
        model_version=TEXT,
        item_list=record({"items": array({})}, batch_size=_BATCH_SIZE),
        file_path_lister=_FILES,
        delimited_files=_FILES | {"properties": _FILES["properties"] | _CSV_OPTIONS},
        output=noted(TEXT, "A folder or URL that gets one file for each batch."),
        workers=INTEGER,
        attempts=INTEGER,
        timeout=noted(NUMBER, "For the whole job, in seconds."),
        payload=_enum(("instances", "list", "csv")),
        id_column=noted(TEXT, "This column goes to the output, and not to the model."),
        set_aside=noted(BOOLEAN, "A row that the model refuses does not fail its batch."),
        config=OBJECT,
        sqs_url=TEXT,
        sqs_dead_letter_queue=record({"arn": TEXT}, max_receive_count=INTEGER),
    )
    | {"oneOf": [{"required": [each]} for each in ("item_list", "file_path_lister", "delimited_files")]},
    "Job": record(
        {"job_id": TEXT},
        status=TEXT,
        error=_nullable(TEXT),
        **dict.fromkeys(("total_items", "total_batches", "batches_in_queue"), _nullable(INTEGER)),
        batch_metrics=record(
            dict.fromkeys(("succeeded", "failed", "given_up"), INTEGER), avg_time_per_batch=_nullable(NUMBER)
        ),
        waiting_for=noted(TEXT, "A full disk or an outage that holds the job up."),
        rows_set_aside=INTEGER,
        failed_rows=array(record({"batch_id": TEXT, "index": INTEGER, "error": TEXT, "item": {}})),
        failed_batches=array(record({"batch_id": TEXT, "error": TEXT, "items": array({})})),
    ),
    "JobList": record({"jobs": array(ref("Job"))}),
    "JobReport": record({"job_status": ref("Job")}),
    "DryRun": record({"files": array(TEXT), "truncated": BOOLEAN}),
    "JobStopped": record({"message": TEXT}),
}
