"""The model's reply as the `requests.Response` that `output_handler` expects.

Import it only once the model's own libraries are on the path, so that its copy of `requests` wins.
"""

import functools
import http
import io
from typing import Any

import requests

from mms.ipc.messages import JSON

_REASONS = {each.value: each.phrase for each in http.HTTPStatus}


class ModelReply(requests.Response):
    """Building a whole Response costs as much as a small graph, so what few scripts read is made on use."""

    def __init__(self, status: int, body: bytes, url: str) -> None:
        reason = _REASONS.get(status, "")
        vars(self).update(
            status_code=status,
            reason=reason,
            url=url,
            encoding="utf-8",
            _content=body,
            _content_consumed=True,
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._rest, name)

    @functools.cached_property
    def _rest(self) -> requests.Response:
        whole = requests.Response()
        whole.headers.update({"Content-Type": JSON, "Content-Length": str(len(self.content))})
        whole.raw = io.BytesIO(self.content)
        return whole
