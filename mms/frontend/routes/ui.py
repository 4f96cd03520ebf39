"""The status page's files, which hold no data."""

from pathlib import Path

import falcon

from mms.core.errors import NotFound
from mms.frontend.http.request import HttpRequest
from mms.frontend.route_context import RouteContext
from mms.ipc.messages import Response

_FOLDER = Path(__file__).parents[1] / "ui"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# The files are read now, so that an upgrade on disk cannot pair a newer page with this server.
_PAGE = (_FOLDER / "index.html").read_bytes()
_ASSETS = {each.name: each.read_bytes() for each in _FOLDER.iterdir() if each.suffix in _TYPES}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def page(context: RouteContext, req: falcon.Request) -> Response:
    return Response(_PAGE, "text/html; charset=utf-8", headers=_HEADERS)


def redirect(context: RouteContext, req: falcon.Request) -> Response:
    """The page's links are relative, so that it works under a proxy's prefix."""
    return Response(b"", status=308, headers={"location": "../ui"})


def for_browser(request: HttpRequest) -> Response | None:
    """Leads a person from the server's address to the page. Java's client asks for HTML too, unbidden."""
    accept, agent = request.headers.get("accept", ""), request.headers.get("user-agent", "")
    if request.method == "GET" and "text/html" in accept and not agent.startswith("Java/"):
        return Response(b"", status=302, headers={"location": "ui"})
    return None


def asset(context: RouteContext, req: falcon.Request, file: str) -> Response:
    if file not in _ASSETS:
        raise NotFound("Not Found")
    return Response(_ASSETS[file], f"{_TYPES[Path(file).suffix]}; charset=utf-8", headers=_HEADERS)
