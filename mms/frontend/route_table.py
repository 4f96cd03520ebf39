"""Every route, by subject. Falcon's routes and the OpenAPI description are both made from this table."""

from collections.abc import Iterator, Mapping

import falcon

from mms.catalog import EXPLAIN, GENERATE, INVOKE, PROTOCOLS, V2_REST
from mms.core import attributes
from mms.frontend.openapi.document import describe
from mms.frontend.openapi.schemas import BOOLEAN, INTEGER, OBJECT, TEXT, array, noted, ref
from mms.frontend.route_context import Content, Handler, Route, RouteContext, Schema
from mms.frontend.routes import jobs, management, open_inference, server, ui, ui_data, workflows
from mms.ipc.messages import JSON
from mms.settings.server import Settings


def _json(*names: str) -> Content:
    return {JSON: ref(names[0]) if len(names) == 1 else {"anyOf": [ref(name) for name in names]}}


def _ok(*names: str) -> dict[int, Content]:
    return {200: _json(*names)}


_ANYTHING: Content = {JSON: {}, "*/*": {}}
_AN_OBJECT: dict[int, Content] = {200: {JSON: OBJECT}}
_DONE_OR_BEGUN = {200: _json("Done"), 202: _json("Done")}
_PAGE = {"limit": INTEGER, "next_page_token": noted(TEXT, "The last page's `nextPageToken`.")}
_INFERENCE_ERRORS = (400, 404, 413, 415, 500, 502, 503, 504, 507)
_LOAD_ERRORS = (400, 404, 405, 408, 409, 500, 507)
_ATTRIBUTES = noted(TEXT, "Pairs such as `tfs-model-name=m,tfs-model-version=2,tfs-method=classify`.")
_MODEL = noted(TEXT, "Needed in multi-model mode.")
# Each of the catalog's locators has a summary, and the query fields and headers that name the model.
_LOCATORS: dict[str, tuple[str, dict[str, Schema], dict[str, Schema]]] = {
    "query": ("Predict", {"model_name": _MODEL, "model_version": TEXT}, {}),
    "header": ("Predict, as boto3 asks", {}, {"X-Amzn-SageMaker-Target-Model": _MODEL}),
    "event-stream": ("Stream a prediction, as boto3 asks", {}, {"X-Amzn-SageMaker-Accept": TEXT}),
    "v2": ("Predict, in the Open Inference Protocol", {}, {"Inference-Header-Content-Length": INTEGER}),
    "path": ("Predict with a model", {}, {}),
    "only": ("Predict with the only model", {}, {}),
}


def by_subject(settings: Settings) -> dict[str, Iterator[Route]]:
    return {
        "inference": _inference(),
        "models": _models(settings),
        "tf-serving": _tf_serving(),
        "open-inference": _open_inference(),
        "workflows": _workflows(),
        "jobs": _jobs(),
        "observing": _observing(),
        "status-page": _status_page(),
    }


def _managed(
    methods: str,
    path: str,
    handler: Handler,
    summary: str,
    replies: Mapping[int, Content],
    errors: tuple[int, ...] = (400, 404),
    body: Content | None = None,
    /,
    **query: Schema,
) -> Route:
    errors = (*errors, 401, 403)
    return Route(methods, path, handler, summary, replies, errors, body, query, is_management=True)


def _predictions(*protocols: str) -> Iterator[Route]:
    replies = {200: _ANYTHING}
    for route in (route for each in protocols for route in PROTOCOLS[each].routes):
        summary, query, headers = _LOCATORS[route.locator]
        methods = " ".join(each for each in route.methods if each != "GET")
        path, headers = route.path, headers | {attributes.HEADER: _ATTRIBUTES}
        yield Route(methods, path, None, summary, replies, _INFERENCE_ERRORS, _ANYTHING, query, headers)
        if "GET" in route.methods:
            summary = "Call a model with no body"
            if route.locator == "only":
                summary = "Describe the only model, if it is a Cortex predictor"
            yield Route("GET", route.path, None, summary, replies, _INFERENCE_ERRORS)


def _inference() -> Iterator[Route]:
    yield from _predictions(INVOKE, EXPLAIN)
    summary, parameters = "Batch transform settings", _ok("ExecutionParameters")
    yield Route("GET", "/execution-parameters", server.execution_parameters, summary, parameters, (404,))


def _changes(path: str) -> Iterator[Route]:
    errors, body, fields = (400, 404, 405), _json("Changes"), ref("Changes")
    yield _managed(
        "PUT",
        path,
        management.update,
        "Scale or change",
        _DONE_OR_BEGUN,
        (*errors, 409, 503),
        body,
        fields=fields,
    )
    yield _managed("DELETE", path, management.unload, "Unload", _ok("Done"), errors)


def _models(settings: Settings) -> Iterator[Route]:
    every, one = "/models", "/models/{name}"
    body, fields = _json("LoadRequest"), ref("LoadRequest")
    one_or_all = {200: {JSON: {"oneOf": [ref("Model"), array(ref("Model"))]}}}
    yield _managed("GET", every, management.list_models, "List the models", _ok("ModelList"), (400,), **_PAGE)
    yield _managed(
        "POST", every, management.load, "Load a model", _DONE_OR_BEGUN, _LOAD_ERRORS, body, fields=fields
    )
    release = noted(BOOLEAN, "Add its versions' shares and figures.")
    yield _managed("GET", one, management.describe, "Describe a model", _ok("Model"), release=release)
    summary, errors = "Pin the version below the one that answers", (400, 404, 405, 409, 500, 503)
    yield _managed("POST", one + "/rollback", management.rollback, summary, _ok("Done"), errors)
    yield _managed("GET", one + "/{version}", management.describe, "Describe a version, or `all`", one_or_all)
    yield from _changes(one + "[/{version}]")
    summary, path = "Pin a version, as TorchServe's clients ask", one + "/{version}/set-default"
    yield _managed("PUT", path, management.set_default, summary, _ok("Done"), (400, 404, 405, 503))
    if settings.store:
        summary = "List the store's entries"
        yield _managed("GET", "/store", management.list_store, summary, _ok("Store"), (400,), **_PAGE)


def _tf_serving() -> Iterator[Route]:
    for model in ("/v1/models/{name}[/versions/{version}]", "/v1/models/{name}/labels/{label}"):
        yield Route("GET", model, None, "Status of the versions", _ok("VersionStatuses"), (400, 404))
        yield Route("GET", f"{model}/metadata", None, "Signatures", _AN_OBJECT, (400, 404))
        for verb, body in (("predict", "Tensors"), ("classify", "Examples"), ("regress", "Examples")):
            summary = f"{verb.capitalize()}, below the model's handler"
            yield Route("POST", f"{model}:{verb}", None, summary, _AN_OBJECT, _INFERENCE_ERRORS, _json(body))


def _open_inference() -> Iterator[Route]:
    v2, model, errors = open_inference, "/v2/models/{name}[/versions/{version}]", (400, 404, 503)
    yield Route("GET", "/v2", v2.server, "The server's name and extensions", _AN_OBJECT)
    yield Route("GET", "/v2/health/live", v2.live, "Whether the server runs", _AN_OBJECT)
    yield Route("GET", "/v2/health/ready", v2.ready, "Whether the server is ready", _AN_OBJECT, (400,))
    yield Route("GET", "/v2/models/stats", v2.statistics, "Statistics of all models", _AN_OBJECT)
    yield Route("GET", model, v2.metadata, "Versions, inputs and outputs", _AN_OBJECT, errors)
    yield Route("GET", f"{model}/ready", v2.ready, "Whether the model is ready", _AN_OBJECT, (400,))
    yield Route("GET", f"{model}/config", v2.config, "Triton's configuration", _AN_OBJECT, errors)
    yield Route("GET", f"{model}/stats", v2.statistics, "Statistics", _AN_OBJECT, errors)
    yield from _predictions(V2_REST, GENERATE)
    for kind in ("system", "cuda"):
        yield Route(
            "GET POST", f"/v2/{kind}sharedmemory/{{rest:path}}", v2.shared_memory, "Refused", {}, (400,)
        )
    listed, entry = {200: {JSON: array(OBJECT)}}, "/v2/repository/models/{name}"
    yield _managed("POST", "/v2/repository/index", v2.index, "List the repository", listed, (400,))
    yield _managed("POST", f"{entry}/load", v2.load, "Load or reload by name", _AN_OBJECT, _LOAD_ERRORS)
    yield _managed("POST", f"{entry}/unload", v2.unload, "Unload until the next load", _AN_OBJECT)


def _workflows() -> Iterator[Route]:
    every, one = "/workflows", "/workflows/{name}[/{version}]"
    body, fields = {**_json("WorkflowRequest"), "application/yaml": OBJECT}, ref("WorkflowRequest")
    listed, described = _ok("WorkflowList"), {200: {JSON: array(ref("Workflow"))}}
    yield _managed("GET", every, workflows.list_workflows, "List the workflows", listed, (400,), **_PAGE)
    summary = "Register a workflow"
    yield _managed(
        "POST", every, workflows.register, summary, _DONE_OR_BEGUN, _LOAD_ERRORS, body, fields=fields
    )
    yield _managed("GET", one, workflows.describe, "Describe a workflow", described)
    yield from _changes(one)
    path, labels = f"{one}/feedback", _json("Feedback")
    yield _managed("GET", path, workflows.feedback, "What an ensemble has learned", _AN_OBJECT)
    yield _managed("POST", path, workflows.feedback, "Teach an ensemble", _AN_OBJECT, (400, 404), labels)


def _jobs() -> Iterator[Route]:
    page, dry_run = {"limit": INTEGER, "offset": INTEGER}, noted(BOOLEAN, "Only list the files.")
    submitted, errors, body = _ok("Job", "DryRun"), (400, 404, 413, 503), _json("JobRequest")
    yield _managed("POST", "/jobs", jobs.submit, "Submit a job", submitted, errors, body, dryRun=dry_run)
    summary, listed = "List the jobs, or report on the one named", _ok("JobList", "JobReport")
    yield _managed("GET", "/jobs", jobs.list_jobs, summary, listed, jobID=TEXT, **page)
    yield _managed("DELETE", "/jobs", jobs.stop, "Stop the job named", _ok("JobStopped"), jobID=TEXT)
    yield _managed("GET", "/jobs/{job_id}", jobs.report, "Report on a job", _ok("JobReport"), **page)
    yield _managed("DELETE", "/jobs/{job_id}", jobs.stop, "Stop a job", _ok("JobStopped"))


def _observing() -> Iterator[Route]:
    verbose = noted(BOOLEAN, "Each model's health, in place of an empty body. It needs the token.")
    lines = {"model": TEXT, "after": INTEGER, "limit": INTEGER}
    yield Route(
        "GET POST HEAD", "/ping", server.ping, "Health", _ok("Health"), (503,), query={"verbose": verbose}
    )
    yield Route("GET", "/metrics", server.metrics, "Metrics for Prometheus", {200: {"text/plain": TEXT}})
    yield _managed("GET", "/logs", server.logs, "Recent log lines", _ok("Log"), (400,), **lines)
    yield Route("GET", "/openapi.json", _openapi, "This description", _AN_OBJECT)


def _status_page() -> Iterator[Route]:
    private, file = "Private to the page", {200: {"*/*": TEXT}}
    yield Route("GET", "/ui", ui.page, "The status page", {200: {"text/html": TEXT}})
    yield Route("GET", "/ui/", ui.redirect, "Redirects to the page", {308: {}})
    yield Route("GET", "/ui/{file}", ui.asset, "A script, style or image of the page", file, (404,))
    yield _managed("GET", "/ui/overview", ui_data.overview, private, _AN_OBJECT, (), open=TEXT)
    yield _managed("GET", "/ui/signatures", ui_data.interface, private, _AN_OBJECT, (400, 404), key=TEXT)
    yield _managed("GET", "/ui/templates", ui_data.templates, private, _AN_OBJECT, ())


def _openapi(context: RouteContext, req: falcon.Request) -> object:
    return describe(by_subject(context.settings))
