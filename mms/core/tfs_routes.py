"""The REST routes of TF Serving, shared by the front end and the engine."""

import functools
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

from mms.core.errors import Code, InvalidArgument, StatusError

_MODEL = r"/v1/models/(?P<name>[^/:?]+)(?:/versions/(?P<version>[0-9]+)|/labels/(?P<label>[^/:?]+))?"
_PATTERNS = {
    "GET": re.compile(_MODEL + r"(?:/(?P<verb>metadata))?"),
    "POST": re.compile(_MODEL + r":(?P<verb>predict|classify|regress)"),
}
_SUFFIXES = {"status": "", "metadata": "/metadata"}
_MAX_VERSION = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    version: int | None = None
    label: str | None = None
    verb: str = "predict"  # The others are classify, regress, status and metadata.

    @property
    def method(self) -> str:
        return "GET" if self.verb in _SUFFIXES else "POST"

    @property
    def takes_chosen_version(self) -> bool:
        """False for a label, and for the status of all versions: the version policy applies to neither."""
        return self.label is None and (self.version is not None or self.verb != "status")

    @property
    def path(self) -> str:
        path = f"/v1/models/{quote(self.name, safe='')}"
        if self.version is not None:
            path += f"/versions/{self.version}"
        elif self.label is not None:
            path += f"/labels/{quote(self.label, safe='')}"
        return path + _SUFFIXES.get(self.verb, f":{self.verb}")


def not_found(route: Route) -> StatusError:
    """What TF Serving says of a model or a version that it does not have."""
    name, version = route.name, route.version
    if route.verb == "status":
        what = "any versions" if version is None else f"version {version}"
        return StatusError(Code.NOT_FOUND, f"Could not find {what} of model {name}")
    which = f"Latest({name})" if version is None else f"Specific({name}, {version})"
    return StatusError(Code.NOT_FOUND, f"Servable not found for request: {which}")


@functools.lru_cache(maxsize=256)
def parse_route(method: str, path: str) -> Route:
    """Read a request target that is still percent-encoded. No route takes a query string."""
    if not path.startswith("/v1/"):
        raise StatusError(Code.NOT_FOUND, f"No such route: {method} {path}")
    if (method, path) == ("GET", "/v1/models"):
        raise InvalidArgument("Missing model name in request.")
    match = _PATTERNS[method].fullmatch(path) if method in _PATTERNS else None
    if match is None:
        raise InvalidArgument(f"Malformed request: {method} {path}")
    name, version, label, verb = match.groups()
    return Route(
        unquote(name), _version(version) if version else None, label and unquote(label), verb or "status"
    )


def _version(digits: str) -> int:
    significant = digits.lstrip("0") or "0"
    if len(significant) > len(str(_MAX_VERSION)) or int(significant) > _MAX_VERSION:
        raise InvalidArgument(f"Failed to convert version: {digits} to numeric.")
    return int(significant)
