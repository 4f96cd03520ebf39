"""`/openapi.json`, held against the real routes and real replies."""

import itertools
import re
import shutil

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from mms.catalog import PROTOCOLS
from mms.core import tfs_routes
from mms.frontend.openapi.document import describe
from mms.frontend.route_table import by_subject
from mms.settings.model import MODEL_SETTINGS
from mms.settings.server import Settings
from tests.support.system import wait_for

TOKEN = {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def guarded(start_lasting_server, tmp_path_factory, models):
    store = tmp_path_factory.mktemp("store")
    shutil.copytree(models / "half", store / "half")
    server = start_lasting_server("--store", store, "--token", "secret", "--http-workers", 1)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def document(guarded):
    return guarded.get("/openapi.json").json()


def operations(document):
    return {
        (method.upper(), path): each
        for path, item in document["paths"].items()
        for method, each in item.items()
    }


def filled(path, **values):
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], "7"), path)


def test_it_is_valid_openapi(document):
    OpenAPIV31SpecValidator(document).validate()


def test_a_load_takes_every_declared_setting(document):
    fields = document["components"]["schemas"]["LoadRequest"]["properties"]
    assert all(fields[name]["description"] == each.help for name, each in MODEL_SETTINGS.items())
    assert (fields["max_worker"]["type"], fields["retry"]["type"]) == ("integer", "boolean")


def test_it_has_every_route_of_the_catalog(document):
    routes = [route for protocol in PROTOCOLS.values() for route in protocol.routes]
    assert {(method, route.path.replace(":path", "")) for route in routes for method in route.methods} < set(
        operations(document)
    )
    assert [route.path for route in routes if not route.methods] == ["/v1/{rest:path}"]


def test_each_described_route_allows_exactly_its_methods(guarded, document):
    for path, item in document["paths"].items():
        if "/v1/" not in path:
            allowed = guarded.request("OPTIONS", filled(path), headers=TOKEN).headers["Allow"]
            assert set(allowed.lower().split(", ")) == set(item), path


def test_only_a_server_with_a_store_has_its_route(document):
    assert set(document["paths"]) - set(describe(by_subject(Settings()))["paths"]) == {"/store"}


def test_it_has_exactly_the_routes_of_tf_serving(document):
    described = [
        tfs_routes.parse_route(method, filled(path))
        for method, path in operations(document)
        if "/v1/" in path
    ]
    patterns = "".join(each.pattern for each in tfs_routes._PATTERNS.values())
    verbs = ["status", *"|".join(re.findall(r"<verb>([\w|]+)", patterns)).split("|")]
    choices = [{}, {"version": 7}, {"label": "7"}]
    real = {tfs_routes.Route("7", verb=verb, **choice) for verb, choice in itertools.product(verbs, choices)}
    assert set(described) == real


def test_exactly_the_secured_operations_need_the_token(guarded, document):
    every = operations(document)
    refused = {each for each in every if guarded.request(each[0], filled(each[1])).status_code == 401}
    assert refused == {key for key, operation in every.items() if operation["security"]}


def test_real_replies_fit_their_schemas(guarded, document, models, tmp_path):
    def check(content, value):
        schema = content["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": document["components"]}).validate(value)

    def call(method, path, status=200, body=None, params=None, **values):
        operation = operations(document)[method, path]
        assert set(params or ()) <= {each["name"] for each in operation["parameters"]}
        if body:
            check(operation["requestBody"], body)
        url = filled(path, **{"name": "m"} | values)
        reply = guarded.request(method, url, json=body, params=params, headers=TOKEN)
        assert reply.status_code == status, reply.text
        described = operation["responses"][str(status)]
        check(
            document["components"]["responses"][str(status)] if "$ref" in described else described,
            reply.json(),
        )
        return reply.json()

    load, rows = {"model_name": "m", "url": str(models / "half"), "timeout": 30}, {"instances": [1.0]}
    call("POST", "/models", body=load)
    call("POST", "/models", 409, body=load)
    call("GET", "/models")
    call("GET", "/models", params={"limit": 1})
    assert call("GET", "/models/{name}")["workers"]
    call("GET", "/models/{name}/{version}", version="all")
    call("GET", "/models/{name}", 404, name="ghost")
    call("PUT", "/models/{name}", 202, body={"max_worker": 2})
    call("POST", "/models/{name}/invoke", body=rows)
    call("POST", "/v1/models/{name}:predict", body=rows)
    call("GET", "/v1/models/{name}")
    call("GET", "/ping", params={"verbose": "true"})
    assert call("GET", "/store")["models"]
    assert call("GET", "/logs")["lines"]

    job = {"model": "m", "item_list": {"items": [1.0]}, "output": str(tmp_path)}
    job_id = call("POST", "/jobs", body=job)["job_id"]
    wait_for(lambda: call("GET", "/jobs/{job_id}", job_id=job_id)["job_status"]["end_time"], "the job")
    assert call("GET", "/jobs")["jobs"]
    call("DELETE", "/jobs/{job_id}", job_id=job_id)

    template = {"name": "w", "models": {"h": load["url"]}, "workflow": {"out": ["h", "in"]}}
    call("POST", "/workflows", body={"template": template})
    assert call("GET", "/workflows")["workflows"]
    call("GET", "/workflows/{name}", name="w")
    call("DELETE", "/models/{name}")
