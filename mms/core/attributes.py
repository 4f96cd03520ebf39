"""The `tfs-` keys of SageMaker's custom attributes header."""

import functools
import re
from dataclasses import dataclass

from mms.core.errors import BadRequest
from mms.core.names import NAME
from mms.core.tfs_routes import Route

HEADER = "x-amzn-sagemaker-custom-attributes"

_KEYS = {
    "tfs-model-name": NAME,
    "tfs-model-version": re.compile(r"[0-9]{1,18}"),
    "tfs-method": re.compile(r"predict|classify|regress"),
}


@dataclass(frozen=True, slots=True)
class Attributes:
    name: str | None
    version: str | None
    method: str | None
    route: Route


@functools.lru_cache(maxsize=256)
def parse_attributes(header: str, default_name: str, single_model: bool, chosen: int | None) -> Attributes:
    """`chosen` is the version that the path or the policy chose, and the header's own wins over it."""
    pairs = (part.partition("=") for part in header.split(","))
    given = {key.strip(): value.strip() for key, equals, value in pairs if equals}
    for key, pattern in _KEYS.items():
        if key in given and not pattern.fullmatch(given[key]):
            raise BadRequest(f"invalid {key}: {given[key]!r:.80} does not match {pattern.pattern}")
    name, version, method = map(given.get, _KEYS)
    version = version or (None if chosen is None else str(chosen))
    if not single_model:
        name = default_name
    route = Route(name or default_name, int(version) if version else None, verb=method or "predict")
    return Attributes(name, version, method, route)
