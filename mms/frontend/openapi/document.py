"""The routes, in OpenAPI 3.1's form."""

import re
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

import mms
from mms.frontend.openapi.schemas import MODEL_NAME, SCHEMAS, TEXT, ref
from mms.frontend.route_context import Content, Route, Schema
from mms.ipc.messages import JSON

_ERRORS = {
    400: "A malformed request.",
    401: "The server has a token, and the request lacks it.",
    403: "Another origin or Host, or a location that is not allowed.",
    404: "No such model, version, job or location.",
    405: "In single-model mode, models are read-only.",
    408: "Not ready within `load_timeout`.",
    409: "The name is taken, or an unload cancelled the load.",
    413: "The body is too large.",
    415: "The model does not take this content type.",
    500: "The model failed.",
    502: "The instance died while running the request.",
    503: "Not ready, or the queue is full. Try again.",
    504: "The deadline passed.",
    507: "Out of memory or another resource; never a broken model.",
    "default": "Any other failure.",
}


def describe(by_subject: Mapping[str, Iterable[Route]]) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for subject, routes in by_subject.items():
        for route in routes:
            for path, method in route.operations:
                plain = path.replace(":path}", "}")  # OpenAPI does not know falcon's converters.
                paths.setdefault(plain, {})[method] = _operation(route, subject, method, plain)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "mms",
            "version": mms.__version__,
            "description": "A management call's fields may come in its query or in a JSON body. "
            "`X-Request-Id` is accepted or made, and is on every reply.",
        },
        "servers": [{"url": "."}],  # A relative URL holds under a proxy's prefix.
        "paths": paths,
        "components": {
            "schemas": SCHEMAS,
            "responses": {
                str(status): _reply(text, {JSON: ref("Error")}) for status, text in _ERRORS.items()
            },
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "If the server has `--token`."}
            },
        },
    }


def _operation(route: Route, subject: str, method: str, path: str) -> dict[str, Any]:
    in_path = {name: MODEL_NAME if name == "name" else TEXT for name in re.findall(r"\{(\w+)\}", path)}
    places = {"path": in_path, "query": route.query, "header": route.headers}
    replies = {
        str(status): _reply(HTTPStatus(status).phrase, {} if method == "head" else content)
        for status, content in route.replies.items()
    }
    errors = {
        str(status): {"$ref": f"#/components/responses/{status}"}
        for status in (*sorted(route.errors), "default")
    }
    return {
        "operationId": re.sub(r"\W+", "_", method + path.replace("}", "")),
        "tags": [subject],
        "summary": route.summary,
        "parameters": [
            _parameter(name, place, schema)
            for place, named in places.items()
            for name, schema in named.items()
        ],
        **({"requestBody": _content(route.body)} if route.body else {}),
        "responses": replies | errors,
        "security": [{"token": []}] if route.is_management else [],
    }


def _parameter(name: str, place: str, schema: Schema) -> dict[str, Any]:
    shape = dict(schema)
    description = {"description": shape.pop("description")} if "description" in shape else {}
    return {"name": name, "in": place, "required": place == "path", **description, "schema": shape}


def _reply(description: str, content: Content) -> dict[str, Any]:
    return {"description": description, **(_content(content) if content else {})}


def _content(content: Content) -> dict[str, Any]:
    return {"content": {media_type: {"schema": schema} for media_type, schema in content.items()}}
