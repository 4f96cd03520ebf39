"""What passes between steps. It stays encoded, so each step that parses it gets a copy of its own."""

import json
from dataclasses import dataclass
from typing import Any

from mms.core.errors import BadRequest
from mms.ipc.messages import JSON

_AS_INPUT = {"predictions": "instances", "outputs": "inputs"}
# `curl -d` calls JSON a form, and a handle() function sends it with no type.
_MAYBE_JSON = ("", "application/x-www-form-urlencoded")


@dataclass(frozen=True)
class Payload:
    body: bytes
    content_type: str | None = JSON

    @classmethod
    def of(cls, value: object) -> "Payload":
        if isinstance(value, bytes | bytearray):
            return cls(bytes(value), "application/octet-stream")
        if isinstance(value, str):
            return cls(value.encode(), "text/plain; charset=utf-8")
        return cls(json.dumps(value, default=_plain).encode())

    def parsed(self) -> Any:
        """JSON as its value, text as `str`, and anything else as bytes."""
        media = (self.content_type or "").partition(";")[0].strip().lower()
        if media.endswith(("/json", "+json")) or media in _MAYBE_JSON:
            try:
                return json.loads(self.body)
            except (ValueError, RecursionError) as error:
                if media not in _MAYBE_JSON:
                    raise BadRequest(f"its input is not valid JSON: {error}") from None
        return self.body.decode(errors="replace") if media.startswith("text/") else self.body


Value = Payload | list["Value"]


def parsed(value: Value) -> Any:
    return [parsed(each) for each in value] if isinstance(value, list) else value.parsed()


def encoded(value: Value) -> Payload:
    """JSON that came with no type gains one."""
    if isinstance(value, Payload) and value.content_type:
        return value
    content = parsed(value)
    return (
        Payload.of(content) if isinstance(value, list) or isinstance(content, bytes) else Payload(value.body)
    )


def as_input(value: Value) -> Payload:
    """A step's result as a model's request: predictions become instances, and outputs inputs."""
    if isinstance(content := parsed(value), dict) and not content.keys() & _AS_INPUT.values():
        for old, new in _AS_INPUT.items():
            if old in content:
                return Payload.of({new: content[old]})
    return encoded(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
