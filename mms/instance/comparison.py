"""Compares two replies to one request by their values, in whatever format they came."""

import math
import re
import sys
from collections.abc import Iterator
from typing import Any

from mms.catalog import TFS_GRPC, V2_GRPC
from mms.core.errors import Error
from mms.ipc import frames, grpc_calls
from mms.ipc.messages import Request, Response
from mms.ipc.samples import Verdict
from mms.payloads import media
from mms.payloads.user_json import parse_json

_NAMING_KEYS = ("model_version", "modelSpec")  # These differ between versions by design.
_V2_LENGTH = "inference-header-content-length"
_FIELDS = re.compile(r"[,;\s]+")
_OTHER_SHAPE, _OTHER_TEXT = -1.0, -2.0


def compare(request: Request, expected: Response, found: Response) -> Verdict:
    if expected.body == found.body:
        return Verdict(found.status, was_compared=True)
    try:
        differences = set(_differences(_values(request, expected), _values(request, found)))
    except (Error, ValueError, LookupError, TypeError):  # Neither is what its type says.
        differences = {_OTHER_TEXT}
    largest = min(max(differences | {0.0}), sys.float_info.max)
    return Verdict(
        found.status, True, _OTHER_SHAPE not in differences, _OTHER_TEXT not in differences, largest
    )


def _differences(one: Any, other: Any) -> Iterator[float]:
    one, other = (each.tolist() if hasattr(each, "tolist") else each for each in (one, other))
    if type(one) is dict and type(other) is dict and one.keys() == other.keys():
        for key in one.keys() - _NAMING_KEYS:
            yield from _differences(one[key], other[key])
    elif type(one) is list and type(other) is list and len(one) == len(other):
        for pair in zip(one, other, strict=True):
            yield from _differences(*pair)
    elif isinstance(one, dict | list) or isinstance(other, dict | list):
        yield _OTHER_SHAPE
    elif type(one) in (int, float) and type(other) in (int, float):
        if one != other and (one == one or other == other):
            yield math.inf if math.isnan(gap := abs(one - other)) else gap
    elif one != other:
        yield _OTHER_TEXT


def _values(request: Request, reply: Response) -> Any:
    body, kind = reply.read(), media.parse_media_type(reply.content_type or "").name
    if kind == grpc_calls.CONTENT_TYPE:
        return [_message(request, each) for header, each in frames.unpack(body) if not header]
    if length := (reply.headers or {}).get(_V2_LENGTH):
        from mms.protocols.open_inference import rest

        document = {"inputs": parse_json(body[: int(length)].decode())["outputs"]}
        return {
            each.name: each.tensor for each in rest.read_inputs(document, memoryview(body)[int(length) :])
        }
    if kind in (media.NPY, media.NPZ):
        from mms.payloads import arrays

        files = arrays.unzip(body) if kind == media.NPZ else {"": body}
        return {name: arrays.read(each) for name, each in files.items()}
    try:
        return parse_json(text := body.decode())
    except UnicodeDecodeError:
        return body
    except ValueError:
        return [_line(each.removeprefix("data: "), kind) for each in text.splitlines()]


def _line(line: str, kind: str) -> Any:
    try:
        return parse_json(line)
    except ValueError:
        fields = _FIELDS.split(line) if kind == media.CSV else ()
        return [_line(each, "") for each in fields] or line


def _message(request: Request, data: bytes) -> Any:
    if request.operation == V2_GRPC:
        from mms.protocols.open_inference import codec, messages

        reply = messages.message("ModelInferResponse").FromString(data)
        outputs = zip(reply.outputs, reply.raw_output_contents, strict=True)
        return {
            each.name: codec.from_bytes("", each.datatype, list(each.shape), raw) for each, raw in outputs
        }
    if request.operation == TFS_GRPC:
        from mms.protocols.tf_serving import grpc

        return grpc.values_of(request.path, data)
    return data
