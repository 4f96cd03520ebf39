"""The fields of a management call, from its query and its body."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl

import falcon
import orjson

from mms.core.errors import BadRequest
from mms.core.text import decode_text
from mms.core.units import MIB
from mms.frontend.http import wsgi
from mms.frontend.http.request import HttpRequest
from mms.settings.parsers import Parser, checked

_MAX_BODY = MIB
_FORM = "application/x-www-form-urlencoded"
_LONG_INTEGER = re.compile(r"[0-9]{19}")  # orjson turns an integer past 64 bits into a float.
_VERSIONS = ("model_version", "default_version")


def read_text(req: falcon.Request, limit: int = _MAX_BODY) -> str:
    request: HttpRequest = req.env[wsgi.REQUEST]
    charset = falcon.parse_header(req.content_type or "")[1].get("charset")
    return decode_text(request.read_body(limit), "The request body", charset)


def read_fields(req: falcon.Request, limit: int = _MAX_BODY, long_integers: bool = False) -> dict[str, Any]:
    return parse_fields(req, read_text(req, limit), long_integers)


def parse_fields(req: falcon.Request, text: str, long_integers: bool = False) -> dict[str, Any]:
    """The body is JSON whatever type it claims, unless it really is a form: `curl -d` calls both a form."""
    fields: dict[str, Any] = dict(parse_qsl(req.query_string))
    if not (body := text.strip()):
        return fields
    if (req.content_type or "").startswith(_FORM) and body[0].isalpha() and "=" in body:
        return fields | dict(parse_qsl(body))
    try:
        value = orjson.loads(body)
        if long_integers and _LONG_INTEGER.search(body):
            value = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The request body is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadRequest("The request body must be a JSON object.")
    if numbers := [key for key in _VERSIONS if isinstance(value.get(key), float)]:
        typed = json.loads(body, parse_float=str, parse_int=str)  # Version 1.10 is not version 1.1.
        value |= {key: typed[key] for key in numbers}
    return fields | value


def take(fields: dict[str, Any], key: str, parse: Parser[Any], default: Any = None) -> Any:
    """Remove a field, and check it."""
    if (value := fields.pop(key, None)) is None:
        return default
    return checked(parse, value, f"the field {key}")
