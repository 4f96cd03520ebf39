"""The Content-Type and Accept headers."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass

from mms.ipc.messages import JSON

JSON_LINES = "application/jsonlines"
CSV = "text/csv"
TSV = "text/tab-separated-values"
NPY = "application/x-npy"
NPZ = "application/x-npz"
BYTES = "application/octet-stream"
MULTIPART = "multipart/form-data"
URL_ENCODED = "application/x-www-form-urlencoded"

_REPLY_TYPES = {JSON, JSON_LINES, CSV, NPY, NPZ}
_WILDCARDS = {"*/*": JSON, "application/*": JSON, "text/*": CSV}
# The email package's parser takes quadratic time, and crashes on extensions that HTTP lacks.
_PARAMETER = re.compile(r';\s*([^\s;=]+)\s*=\s*(?:"((?:[^"\\]|\\.)*+)"|([^;]*))')
_ESCAPE = re.compile(r"\\(.)")


@dataclass(frozen=True, slots=True)
class MediaType:
    name: str  # This is in lower case.
    parameters: Mapping[str, str]


@functools.lru_cache(maxsize=256)
def parse_media_type(header: str) -> MediaType:
    parameters = {
        key.lower(): _ESCAPE.sub(r"\1", quoted) if quoted else plain.strip()
        for key, quoted, plain in _PARAMETER.findall(header)
    }
    return MediaType(header.partition(";")[0].strip().lower(), parameters)


@functools.lru_cache(maxsize=256)
def reply_type(accept: str) -> str:
    """The highest q wins, then a full name over a wildcard, then the first listed. JSON is the fallback."""
    best, best_rank = JSON, (0.0, True)
    for media in map(parse_media_type, accept.split(",")):
        name = _WILDCARDS.get(media.name, media.name)
        try:
            rank = float(media.parameters.get("q", 1)), name == media.name
        except ValueError:
            continue
        if name in _REPLY_TYPES and rank > best_rank:
            best, best_rank = name, rank
    return best
