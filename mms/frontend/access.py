"""Who may call what. A resource with `is_management` set is guarded."""

import functools
import ipaddress
from typing import Any
from urllib.parse import urlsplit

import falcon

from mms.core.errors import Forbidden
from mms.core.tokens import is_bearer
from mms.frontend.http import wsgi
from mms.frontend.http.request import HttpRequest
from mms.settings.server import Settings


class Access:
    def __init__(self, settings: Settings) -> None:
        self._token = settings.token
        self._allowed_hosts = frozenset(each.lower() for each in (*settings.allow_host, settings.host))
        self._checks_host = settings.is_loopback

    def check(self, request: HttpRequest) -> None:
        """Every request passes here first. Raises Forbidden."""
        headers = request.headers
        # A web page can point its own name at 127.0.0.1, and would then count as the same origin.
        host = self._checks_host and headers.get("host")
        if host and not _is_known(host, self._allowed_hosts) and request.path != "/ping":
            raise Forbidden(f"The Host {host!r:.80} is not this server's. Allow it with --allow-host.")
        if self._token and is_bearer(headers.get("authorization", ""), self._token):
            request.has_token = True
            del headers["authorization"]  # Handlers see the other headers.

    def process_resource(
        self, req: falcon.Request, resp: falcon.Response, resource: Any, params: Any
    ) -> None:
        """Falcon calls this, as middleware."""
        if getattr(resource, "is_management", False):
            self.require_operator(req)

    def is_operator(self, request: HttpRequest) -> bool:
        return not _other_origin(request) and (request.has_token or not self._token)

    def require_operator(self, req: falcon.Request) -> None:
        if origin := _other_origin(request := req.env[wsgi.REQUEST]):
            raise Forbidden(f"Management calls from another origin ({origin!r:.80}) are refused.")
        if not self.is_operator(request):
            cause = "This call needs the server's token, as the header Authorization: Bearer TOKEN."
            raise falcon.HTTPUnauthorized(description=cause, challenges=["Bearer"])


def _other_origin(request: HttpRequest) -> str | None:
    """What a browser says of the page that made the request, if that is not this server's own."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    own = request.headers.get("host", "").lower()
    if site in ("cross-site", "same-site") or (origin and origin.lower().partition("://")[2] != own):
        return origin or site
    return None


@functools.lru_cache(maxsize=64)
def _is_known(host: str, allowed: frozenset[str]) -> bool:
    try:
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        if name in allowed or "*" in allowed or name == "localhost" or name.endswith(".localhost"):
            return True
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
