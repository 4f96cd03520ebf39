"""The one shape of an error, and its line in the log."""

import logging
import re
import time
from collections.abc import Sequence

import falcon
import orjson

from mms.client import similar
from mms.core.errors import NO_SUCH_MODEL_HEADER, NOT_REACHED_HEADER, Error, NoSuchModel, NotServing
from mms.frontend.http.request import HttpRequest
from mms.ipc.messages import JSON, Response

log = logging.getLogger(__name__)

# Clients of multi-model-server and DJL read an error from other keys.
_OTHER_SERVERS_ROUTES = re.compile(
    r"/(predictions|explanations|workflows|models|jobs|logs|store)(?!.*/invoke$).*"
)
_MAX_LINES_PER_S = 20  # Overload must not also flood the log.

_lines = [0, 0]  # These are the current second, and the number of lines logged in it.


def as_response(
    cause: Exception, request: HttpRequest, model: str | None = None, similar_names: Sequence[str] = ()
) -> Response:
    path, extra = request.path, {"model": model, "request_id": request.id}
    if isinstance(cause, Error):
        error = cause
    else:
        log.error("%s %s failed", request.method, path, exc_info=cause, extra=extra)
        error = Error(f"The server failed: {cause!r}")
    if error.status >= 500 and path != "/ping" and _may_log():
        log.error("%s: %d %s", path, error.status, error.message.partition("\n")[0], extra=extra)
    if similar_names and isinstance(error, NoSuchModel):  # TF Serving's own texts stay as they are.
        error = similar.mentioned_in(error, similar_names)
    body: dict[str, object] = {"error": error.message}
    if similar_names:
        body["similar_models"] = similar_names
    if _OTHER_SERVERS_ROUTES.fullmatch(path):
        body |= {
            "code": error.status,
            "type": falcon.code_to_http_status(error.status)[4:],
            "message": error.message,
        }
    elif path.startswith("/endpoints/"):  # boto3 reads this key.
        body["message"] = error.message
    headers = {"retry-after": "1"} if error.status == 503 else {}
    if isinstance(error, NoSuchModel):
        headers[NO_SUCH_MODEL_HEADER] = "true"
    elif isinstance(error, NotServing):
        headers[NOT_REACHED_HEADER] = "true"
    return Response(orjson.dumps(body, option=orjson.OPT_APPEND_NEWLINE), JSON, error.status, headers)


def _may_log() -> bool:
    second = int(time.monotonic())
    _lines[:] = second, _lines[1] + 1 if second == _lines[0] else 1
    return _lines[1] <= _MAX_LINES_PER_S
