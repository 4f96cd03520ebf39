"""From a request to a predictor's arguments, in the Starlette types that Cortex gives."""

import io

from starlette.datastructures import FormData, Headers, QueryParams, UploadFile

from mms.core.errors import BadRequest
from mms.ipc.messages import JSON, Request
from mms.payloads import media
from mms.payloads.forms import Part, parse_form
from mms.payloads.text import to_text
from mms.payloads.user_json import parse_json


def request_arguments(request: Request) -> dict[str, object]:
    """Raises Error for a body that cannot be read."""
    return {
        "payload": _payload(request.body, request.headers.get("content-type", "")),
        "query_params": QueryParams(request.query),
        "headers": Headers(request.headers),
    }


def _payload(body: bytes, content_type: str) -> object:
    media_type = media.parse_media_type(content_type)
    if media_type.name in (media.MULTIPART, media.URL_ENCODED):
        return FormData([(part.name, _field(part, content_type)) for part in parse_form(body, content_type)])
    if media_type.name not in (JSON, "text/plain"):
        return body
    text = to_text(body, media_type, any_label=media_type.name == JSON)
    try:
        return parse_json(text) if media_type.name == JSON else text
    except ValueError as error:
        raise BadRequest(f"The body cannot be read as {media_type.name}: {error}") from None


def _field(part: Part, form_type: str) -> str | UploadFile:
    if part.filename is None:
        subject = f"The form's field {part.name!r:.80}"
        return to_text(
            part.data, media.parse_media_type(part.content_type or form_type), subject, any_label=True
        )
    headers = Headers(raw=[(b"content-type", part.content_type.encode())] if part.content_type else [])
    return UploadFile(io.BytesIO(part.data), size=len(part.data), filename=part.filename, headers=headers)
