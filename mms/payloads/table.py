"""The request formats. Each is a module with `decode(body, media, target) -> Call`."""

import functools
import importlib

from mms.core.errors import UnsupportedMediaType
from mms.ipc.messages import JSON
from mms.payloads import media
from mms.payloads.call import Call, Target

FORMATS = {
    JSON: "json_text",
    media.JSON_LINES: "json_text",
    "application/jsons": "json_text",
    "application/jsonl": "json_text",
    "application/x-ndjson": "json_text",
    media.CSV: "csv_text",
    media.TSV: "csv_text",
    media.NPY: "arrays",
    media.NPZ: "arrays",
    media.MULTIPART: "forms",
    media.URL_ENCODED: "forms",
    media.BYTES: "raw",
    "application/pdf": "raw",
    "application/x-image": "raw",
    "application/x-protobuf": "raw",
    "text/plain": "raw",
    "image/*": "raw",
    "audio/*": "raw",
    "video/*": "raw",
}

_import = functools.cache(importlib.import_module)


def decode(body: bytes, content_type: str, target: Target) -> Call:
    media_type = media.parse_media_type(content_type or JSON)
    module = FORMATS.get(media_type.name) or FORMATS.get(media_type.name.partition("/")[0] + "/*")
    if module is None:
        raise UnsupportedMediaType(f"Unsupported Media Type: {content_type}")
    call: Call = _import(f"mms.payloads.{module}").decode(body, media_type, target)
    return call


def preload() -> None:
    """Import every format, so that forks share them."""
    for module in (*FORMATS.values(), "csv_numbers", "json_lines"):
        importlib.import_module(f"mms.payloads.{module}")
    for module in ("json_predict", "json_encoding"):
        importlib.import_module(f"mms.tensors.{module}")
