"""A row of the route table, and what every handler is given."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import orjson

from mms.client.client import Client
from mms.frontend.access import Access
from mms.frontend.http.request import HttpRequest
from mms.ipc.messages import JSON, Response
from mms.settings.server import Settings

Schema: TypeAlias = dict[str, Any]
Content: TypeAlias = Mapping[str, Schema]  # The keys are media types.
# It takes the context, falcon's request and the path's fields. It returns a Response, or JSON for a 200.
Handler: TypeAlias = Callable[..., object]

_OPTIONAL_PART = re.compile(r"\[(.*)\]")


@dataclass(frozen=True)
class Route:
    methods: str  # Spaces separate them.
    path: str  # A part in square brackets may be left out.
    handler: Handler | None  # Inference routes have none, because they are answered before falcon.
    summary: str
    replies: Mapping[int, Content]
    errors: tuple[int, ...] = ()
    body: Content | None = None
    query: Mapping[str, Schema] = field(default_factory=dict)  # An object stands for each of its fields.
    headers: Mapping[str, Schema] = field(default_factory=dict)
    is_management: bool = False

    @property
    def operations(self) -> list[tuple[str, str]]:
        """Each pair of a path and a method in lower case."""
        paths = dict.fromkeys(_OPTIONAL_PART.sub(part, self.path) for part in ("", r"\1"))
        return [(path, method) for path in paths for method in self.methods.lower().split()]


class RouteContext:
    def __init__(self, settings: Settings, client: Client) -> None:
        self.settings = settings
        self.client = client
        self.access = Access(settings)

    def similar_names(self, cause: Exception, request: HttpRequest) -> tuple[str, ...]:
        return self.client.similar_names(cause) if self.access.is_operator(request) else ()


def json_response(value: object, status: int = 200) -> Response:
    return Response(orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE), JSON, status)
