"""Every route, by subject."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from mms.core import attributes
from mms.frontend.openapi.schemas import BOOLEAN, INTEGER, OBJECT, TEXT, Schema, array, noted, ref
from mms.ipc.messages import JSON
from mms.settings.server import Settings

Content = Mapping[str, Schema]  # by media type


@dataclass(frozen=True)
class Route:
    methods: str  # separated by spaces
    path: str  # a part in square brackets may be left out
    summary: str
    replies: Mapping[int, Content]
    errors: tuple[int, ...] = ()
    body: Content | None = None
    query: Mapping[str, Schema] = field(default_factory=dict)  # an object stands for each of its fields
    headers: Mapping[str, Schema] = field(default_factory=dict)
    is_management: bool = False


def _json(*names: str) -> Content:
    return {JSON: ref(names[0]) if len(names) == 1 else {"anyOf": [ref(name) for name in names]}}


_ANYTHING: Content = {JSON: {}, "*/*": {}}
_AN_OBJECT: Content = {JSON: OBJECT}
_DONE_OR_BEGUN = {200: _json("Done"), 202: _json("Done")}
_PAGE = {"limit": INTEGER, "next_page_token": noted(TEXT, "The last page's `nextPageToken`.")}
_INFERENCE_ERRORS = (400, 404, 413, 415, 500, 502, 503, 504, 507)
_LOAD_ERRORS = (400, 404, 405, 408, 409, 500, 507)
_ATTRIBUTES = {
    attributes.HEADER: noted(
        TEXT, "Pairs such as `tfs-model-name=m,tfs-model-version=2,tfs-method=classify`."
    )
}


def by_subject(settings: Settings) -> dict[str, Iterator[Route]]:
    return {
        "inference": _inference(),
        "models": _models(settings),
        "tf-serving": _tf_serving(),
        "workflows": _workflows(),
        "jobs": _jobs(),
        "observing": _observing(),
        "status-page": _status_page(),
    }


def _prediction(
    methods: str, path: str, summary: str, headers: Mapping[str, Schema] = _ATTRIBUTES, **query: Schema
) -> Route:
    return Route(methods, path, summary, {200: _ANYTHING}, _INFERENCE_ERRORS, _ANYTHING, query, headers)


def _managed(
    methods: str,
    path: str,
    summary: str,
    replies: Mapping[int, Content],
    errors: tuple[int, ...] = (400, 404),
    body: Content | None = None,
    /,
    **query: Schema,
) -> Route:
    return Route(methods, path, summary, replies, (*errors, 401, 403), body, query, is_management=True)


def _inference() -> Iterator[Route]:
    name = noted(TEXT, "Needed in multi-model mode.")
    target = {"X-Amzn-SageMaker-Target-Model": name, **_ATTRIBUTES}
    yield _prediction("POST", "/invocations", "Predict", model_name=name, model_version=TEXT)
    yield _prediction("POST", "/endpoints/{endpoint}/invocations", "Predict, as boto3 asks", target)
    yield _prediction("POST PUT", "/models/{name}/invoke", "Predict with a model")
    for path in ("/predictions/{name}[/{version}]", "/predict/{name}"):
        yield _prediction("POST PUT", path, "Predict with a model")
        yield Route("GET", path, "Call a model with no body", {200: _ANYTHING}, _INFERENCE_ERRORS)
    for path in ("/predict", "/"):
        yield _prediction("POST", path, "Predict with the only model")
        yield Route(
            "GET", path, "Describe the only model, if it is a Cortex predictor", {200: _ANYTHING}, (404,)
        )
    yield Route(
        "GET",
        "/execution-parameters",
        "Batch transform settings",
        {200: _json("ExecutionParameters")},
        (404,),
    )


def _changes(path: str) -> Iterator[Route]:
    errors = (400, 404, 405)
    yield _managed(
        "PUT",
        path,
        "Scale or change",
        _DONE_OR_BEGUN,
        (*errors, 503),
        _json("Changes"),
        fields=ref("Changes"),
    )
    yield _managed("DELETE", path, "Unload", {200: _json("Done")}, errors)


def _models(settings: Settings) -> Iterator[Route]:
    yield _managed("GET", "/models", "List the models", {200: _json("ModelList")}, (400,), **_PAGE)
    query = {"fields": ref("LoadRequest")}
    yield _managed(
        "POST", "/models", "Load a model", _DONE_OR_BEGUN, _LOAD_ERRORS, _json("LoadRequest"), **query
    )
    yield _managed("GET", "/models/{name}", "Describe a model", {200: _json("Model")})
    one_or_all = {JSON: {"oneOf": [ref("Model"), array(ref("Model"))]}}
    yield _managed("GET", "/models/{name}/{version}", "Describe a version, or `all`", {200: one_or_all})
    yield from _changes("/models/{name}[/{version}]")
    if settings.store:
        yield _managed("GET", "/store", "List the store's entries", {200: _json("Store")}, (400,), **_PAGE)


def _tf_serving() -> Iterator[Route]:
    for model in ("/v1/models/{name}[/versions/{version}]", "/v1/models/{name}/labels/{label}"):
        yield Route("GET", model, "Status of the versions", {200: _json("VersionStatuses")}, (400, 404))
        yield Route("GET", f"{model}/metadata", "Signatures", {200: _AN_OBJECT}, (400, 404))
        for verb, body in (("predict", "Tensors"), ("classify", "Examples"), ("regress", "Examples")):
            summary = f"{verb.capitalize()}, below the model's handler"
            yield Route("POST", f"{model}:{verb}", summary, {200: _AN_OBJECT}, _INFERENCE_ERRORS, _json(body))


def _workflows() -> Iterator[Route]:
    every, one = "/workflows", "/workflows/{name}[/{version}]"
    definition = {**_json("WorkflowRequest"), "application/yaml": OBJECT}
    query = {"fields": ref("WorkflowRequest")}
    yield _managed("GET", every, "List the workflows", {200: _json("WorkflowList")}, (400,), **_PAGE)
    yield _managed("POST", every, "Register a workflow", _DONE_OR_BEGUN, _LOAD_ERRORS, definition, **query)
    yield _managed("GET", one, "Describe a workflow", {200: {JSON: array(ref("Workflow"))}})
    yield from _changes(one)
    yield _managed("GET", f"{one}/feedback", "What an ensemble has learned", {200: _AN_OBJECT})
    yield _managed(
        "POST", f"{one}/feedback", "Teach an ensemble", {200: _AN_OBJECT}, (400, 404), _json("Feedback")
    )


def _jobs() -> Iterator[Route]:
    page, stopped = {"limit": INTEGER, "offset": INTEGER}, {200: _json("JobStopped")}
    submitted, listed = {200: _json("Job", "DryRun")}, {200: _json("JobList", "JobReport")}
    dry_run = noted(BOOLEAN, "Only list the files.")
    yield _managed(
        "POST", "/jobs", "Submit a job", submitted, (400, 404, 413, 503), _json("JobRequest"), dryRun=dry_run
    )
    yield _managed("GET", "/jobs", "List the jobs, or report on the one named", listed, jobID=TEXT, **page)
    yield _managed("DELETE", "/jobs", "Stop the job named", stopped, jobID=TEXT)
    yield _managed("GET", "/jobs/{job_id}", "Report on a job", {200: _json("JobReport")}, **page)
    yield _managed("DELETE", "/jobs/{job_id}", "Stop a job", stopped)


def _observing() -> Iterator[Route]:
    verbose = {
        "verbose": noted(BOOLEAN, "Each model's health, in place of an empty body. It needs the token.")
    }
    yield Route("GET POST HEAD", "/ping", "Health", {200: _json("Health")}, (503,), query=verbose)
    yield Route("GET", "/metrics", "Metrics for Prometheus", {200: {"text/plain": TEXT}})
    yield _managed(
        "GET",
        "/logs",
        "Recent log lines",
        {200: _json("Log")},
        (400,),
        model=TEXT,
        after=INTEGER,
        limit=INTEGER,
    )
    yield Route("GET", "/openapi.json", "This description", {200: _AN_OBJECT})


def _status_page() -> Iterator[Route]:
    yield Route("GET", "/ui", "The status page", {200: {"text/html": TEXT}})
    yield Route("GET", "/ui/", "Redirects to the page", {308: {}})
    yield Route("GET", "/ui/{file}", "A script, style or image of the page", {200: {"*/*": TEXT}}, (404,))
    yield _managed("GET", "/ui/overview", "Private to the page", {200: _AN_OBJECT}, (), open=TEXT)
    yield _managed(
        "GET", "/ui/signatures", "Private to the page", {200: _AN_OBJECT}, (400, 404, 503), key=TEXT
    )
