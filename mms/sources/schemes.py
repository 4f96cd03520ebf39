"""The table of sources. Each is imported on first use, and its library with it."""

import importlib
import re
from typing import cast

from mms.core.errors import BadRequest
from mms.sources.source import Source

SCHEMES = {
    "file": "mms.sources.local",
    "s3": "mms.sources.s3",
    "gs": "mms.sources.gcs",
    "http": "mms.sources.http",
    "https": "mms.sources.http",
}
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


def scheme_of(url: str) -> str:
    return found[1].lower() if (found := _SCHEME.match(url)) else "file"


def is_remote(url: str) -> bool:
    return scheme_of(url) != "file"


def source_of(url: str) -> Source:
    if (scheme := scheme_of(url)) not in SCHEMES:
        raise BadRequest(f"{scheme}:// is not supported; the schemes are {', '.join(SCHEMES)}")
    return cast(Source, importlib.import_module(SCHEMES[scheme]))
