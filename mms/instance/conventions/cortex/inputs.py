"""From a request to a predictor's arguments, in the Starlette types that Cortex gives."""

import io
import json

from starlette.datastructures import FormData, Headers, QueryParams, UploadFile

from mms.core.errors import BadRequest
from mms.ipc.messages import JSON, Request
from mms.payloads import media
from mms.payloads.forms import Part, parse_form


def request_arguments(request: Request) -> dict[str, object]:
    """Raises BadRequest."""
    return {
        "payload": _payload(request.body, request.headers.get("content-type", "")),
        "query_params": QueryParams(request.query),
        "headers": Headers(request.headers),
    }


def _payload(body: bytes, content_type: str) -> object:
    media_type = media.parse_media_type(content_type)
    if media_type.name in (media.MULTIPART, media.URL_ENCODED):
        return FormData([(part.name, _field(part)) for part in parse_form(body, content_type)])
    try:
        if media_type.name == JSON:
            return json.loads(body)  # not orjson, which refuses NaN and rounds long integers
        if media_type.name == "text/plain":
            return body.decode(media_type.parameters.get("charset", "utf-8"))
    except (ValueError, LookupError, RecursionError) as error:
        raise BadRequest(f"The body cannot be read as {media_type.name}: {error}") from None
    return body


def _field(part: Part) -> str | UploadFile:
    if part.filename is None:
        return part.data.decode(errors="replace")
    headers = Headers(raw=[(b"content-type", part.content_type.encode())] if part.content_type else [])
    return UploadFile(io.BytesIO(part.data), size=len(part.data), filename=part.filename, headers=headers)
