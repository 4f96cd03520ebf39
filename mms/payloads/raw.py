"""Encoded images and other bytes, for a model that decodes them itself."""

from mms.core.errors import UnsupportedMediaType
from mms.payloads.call import Call, Target
from mms.payloads.instances import from_request
from mms.payloads.media import MediaType
from mms.payloads.text import to_text


def decode(body: bytes, media: MediaType, target: Target) -> Call:
    spec = target.only_input()
    if spec is None or spec.dtype != "string":
        raise UnsupportedMediaType(
            f"Unsupported Media Type: {media.name}. Bytes are passed only to a model with one string input. "
            "This model needs a handler (code/inference.py) that turns them into its inputs."
        )
    if media.name == "text/plain":
        body = to_text(body, media).encode()
    rank = 1 if spec.shape is None else len(spec.shape)
    value: object = body
    for _ in range(rank):
        value = [value]
    return from_request({"instances" if rank else "inputs": value}, target)
