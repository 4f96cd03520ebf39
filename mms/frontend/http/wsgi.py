"""Lets a WSGI application, which is falcon, answer a request."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from mms.frontend.http.request import HttpRequest
from mms.ipc.messages import Response

REQUEST = "mms.request"  # This key of the environ holds the HttpRequest.

WsgiApplication: TypeAlias = Callable[[dict[str, Any], Any], Iterable[bytes]]


def call(application: WsgiApplication, request: HttpRequest) -> Response:
    """The application's body is collected whole, so it cannot stream."""
    response = Response(b"")

    def start_response(status: str, headers: list[tuple[str, str]]) -> None:
        response.status = int(status[:3])
        response.headers = {name.lower(): value for name, value in headers}
        response.content_type = response.headers.pop("content-type", None)

    response.body = b"".join(application(_environ(request), start_response))
    return response


def _environ(request: HttpRequest) -> dict[str, Any]:
    host, port = request.channel.socket.getsockname()[:2]
    environ = {
        REQUEST: request,
        "wsgi.input": None,  # Bodies are read through the request, which applies the limits.
        "wsgi.errors": sys.stderr,
        "wsgi.url_scheme": "http",
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "SERVER_PROTOCOL": "HTTP/1.0" if request.is_http_10 else "HTTP/1.1",
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": request.path.encode().decode("latin-1"),
        "QUERY_STRING": request.query,
        "RAW_URI": request.target,
    }
    for name, value in request.headers.items():
        key = name.upper().replace("-", "_")
        environ[key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"] = value
    return environ
