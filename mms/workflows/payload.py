"""What passes between steps. It stays encoded, so each step that parses it gets a copy of its own."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mms.core.errors import BadRequest, Error
from mms.ipc.messages import JSON
from mms.payloads.media import BYTES, URL_ENCODED, parse_media_type
from mms.payloads.text import to_text
from mms.payloads.user_json import parse_json

_AS_INPUT = {"predictions": "instances", "outputs": "inputs"}
# `curl -d` calls JSON a form, and a handle() function sends it with no type.
_MAYBE_JSON = ("", URL_ENCODED)


@dataclass(frozen=True)
class Payload:
    body: bytes
    content_type: str | None = JSON
    stream: Iterator[bytes] | None = None  # Only a workflow's last step gives this, in place of `body`.

    @classmethod
    def of(cls, value: object) -> "Payload":
        try:
            return cls(json.dumps(value).encode())
        except TypeError as error:
            raise Error(f"a list of results holds one that is not JSON or text: {error}") from None

    def parsed(self) -> Any:
        """JSON gives its value, text gives `str`, and anything else gives bytes. Raises Error."""
        media = parse_media_type(self.content_type or "")
        if media.name.startswith("text/") and not media.name.endswith("/json"):
            return to_text(self.body, media, "its input", any_label=True)
        if media.name.endswith(("/json", "+json")):
            try:
                return parse_json(to_text(self.body, media, "its input", any_label=True))
            except ValueError as error:
                raise BadRequest(f"its input is not valid JSON: {error}") from None
        if media.name in _MAYBE_JSON:
            with contextlib.suppress(Error, ValueError, RecursionError):
                return json.loads(to_text(self.body, media, any_label=True))
        return self.body


Value = Payload | list["Value"]


def parsed(value: Value) -> Any:
    return [parsed(each) for each in value] if isinstance(value, list) else value.parsed()


def encoded(value: Value) -> Payload:
    """JSON that came with no type gains one."""
    if isinstance(value, Payload) and value.content_type:
        return value
    if isinstance(value, list):
        return Payload.of(parsed(value))
    return Payload(value.body, BYTES if isinstance(value.parsed(), bytes) else JSON)


def as_input(value: Value) -> Payload:
    """A step's result as a model's request: predictions become instances, and outputs inputs."""
    if isinstance(content := parsed(value), dict) and not content.keys() & _AS_INPUT.values():
        for old, new in _AS_INPUT.items():
            if old in content:
                return Payload.of({new: content[old]})
    return encoded(value)
