"""The parts of a URL, and the rule for which may be read. Loading a model runs its code."""

import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_WEB_PORTS = {"http": 80, "https": 443}
# Parsers disagree about these, so the url that is checked might not be the one that is fetched.
_AMBIGUOUS = re.compile(r"[\x00-\x1f\x7f\\]")
# Some servers decode a path twice, or drop what follows a semicolon.
_DOTS = re.compile(r"(?:^|[/\\])\.\.?\s*(?:$|[/\\;?#\x00])")


def scheme_of(url: str) -> str:
    return found[1].lower() if (found := _SCHEME.match(url)) else "file"


def is_remote(url: str) -> bool:
    return scheme_of(url) != "file"


def split_bucket(url: str) -> tuple[str, str]:
    """The bucket and the key, in which `%`, `?` and `#` stand for themselves."""
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def as_prefix(key: str) -> str:
    return f"{key.removesuffix('/')}/" if key else ""


def is_within(url: str, prefixes: Iterable[str]) -> bool:
    if not (given := _dissect(url)):
        return False
    return any(prefix and given[: len(prefix)] == prefix for prefix in map(_dissect, prefixes))


def _dissect(url: str) -> list[object] | None:
    """The origin, then the path's segments. None for a url that is in any doubt."""
    if not is_remote(url) or _AMBIGUOUS.search(url):
        return None
    scheme = scheme_of(url)
    origin: object
    if scheme in _WEB_PORTS:
        try:
            parts = urlsplit(url)
            port = _WEB_PORTS[scheme] if parts.port is None else parts.port
        except ValueError:
            return None
        origin, path = (parts.username, parts.password, parts.hostname, port), parts.path.removeprefix("/")
    else:
        origin, path = split_bucket(url)
    if _DOTS.search(unquote(unquote(unquote(path)))):
        return None
    return [scheme, origin, *as_prefix(path).split("/")[:-1]]
