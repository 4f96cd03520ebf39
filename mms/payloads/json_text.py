"""JSON and JSON lines. Values are copied as text, so no digit is lost before they have a type."""

import json
import re
from collections import deque
from collections.abc import Iterator
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

from mms.core.errors import BadRequest
from mms.core.signature import Batch
from mms.payloads.call import REQUEST_KEYS, Call, Document, Target
from mms.payloads.instances import from_blocks, tensor_signature
from mms.payloads.media import MediaType
from mms.payloads.shapes import fits, shape_of
from mms.payloads.text import BLOCK_SIZE, to_text

_MAX_DEPTH = 100
_QUICK_FROM_LENGTH = 256  # Below this, setting up NumPy costs more than it saves.
_REQUEST_START = re.compile(rb'\s*\{\s*"(?:instances|inputs|examples|signature_name|dataframe_\w+)"')
_INSTANCE_LIST = re.compile(r'\{\s*"instances"\s*:\s*\[(.*)\]\s*\}', re.DOTALL)
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")  # Files that were joined have U+FEFF between their values.
_NOT_SPACE = re.compile(r"\S")
_NOT_BRACKETS = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
# Only the structure is used, and `int` refuses long literals.
_DECODER = json.JSONDecoder(parse_int=float)


class _Value(NamedTuple):
    text: str
    offset: int
    shape: tuple[int, ...]
    is_request: bool  # It is an object with one of TF Serving's keys.
    is_named_rows: bool  # It is a list of objects, each of which is an instance.


def decode(body: bytes, media: MediaType, target: Target) -> Call:
    is_utf8 = media.parameters.get("charset", "utf-8").lower() == "utf-8"
    if is_utf8 and is_one_request(body):
        return Document(body)
    text = to_text(body, media)
    if len(text) >= _QUICK_FROM_LENGTH and (call := _read_quickly(text, target)):
        return call
    depths = accumulate(map(_STEPS.__getitem__, _brackets(text.encode())))
    if max(depths, default=0) > _MAX_DEPTH:
        raise BadRequest(f"JSON Parse error: Values are nested more than {_MAX_DEPTH} deep.")
    values = _split(text)
    if not (head := list(islice(values, 2))):
        raise BadRequest("JSON Parse error: The document is empty.")
    if len(head) == 1 and head[0].is_request:
        return Document(head[0].text.encode())
    if len(head) == 2:
        blocks = list(_join_blocks(_joined_instances(head[0], chain(head, values), text)))
    else:
        blocks = [_lone_instances(value, target) for value in head]
    if not tensor_signature(target):
        return Document(f'{{"{target.list_key}":[{",".join(blocks)}]}}'.encode())
    from mms.tensors.json_parsing import parse

    return from_blocks((parse(b'{"":[%b]}' % each.encode())[""] for each in blocks), target)


def is_one_request(body: bytes) -> bool:
    """Tell without parsing whether a request stands alone. TF Serving ignores whatever follows it."""
    if not _REQUEST_START.match(body):
        return False
    end = body.rfind(b"}")
    if end < 0 or body[end + 1 :].strip():
        return False
    first = body.find(b"}")
    if first == end:
        return True
    if body[first + 1] in b"\r\n":
        start = body[: body.find(b"{", first) + 1]
        if _brackets(start).translate(None, b"[]") == b"{}{":  # The first line settles it.
            return False
    braces = _brackets(body).translate(None, b"[]")
    return 0 not in accumulate(map(_STEPS.__getitem__, braces[:-1]))


def _read_quickly(text: str, target: Target) -> Batch | None:
    signature = tensor_signature(target)
    if signature is None or signature.columns is not None:
        return None
    from mms.payloads import json_lines

    if _has_several_lines(text):
        return json_lines.read(text, signature)
    return json_lines.read_list(text, signature, lambda shape: _is_batch(shape, target))


def _has_several_lines(text: str) -> bool:
    first = _NOT_SPACE.search(text)
    end = text.find("\n", first.end()) if first else -1
    return end >= 0 and _NOT_SPACE.search(text, end) is not None


def _brackets(body: bytes) -> bytes:
    """The brackets and braces that are outside strings."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Most strings are empty by now, and dropping them keeps the list of pieces short.
    return b"".join(body.translate(None, _NOT_BRACKETS).replace(b'""', b"").split(b'"')[::2])


def _split(text: str) -> Iterator[_Value]:
    """The top-level values. Commas may separate all of them or none: a mixture is CSV."""
    count = commas = 0
    position = _skip_space(text, 0)
    while position < len(text):
        try:
            value, end = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise _syntax_error(text, error.pos, error.msg.removesuffix(" at")) from None
        if commas not in (0, count):
            raise _syntax_error(text, position, "Only some values have commas between them. Is this CSV?")
        is_request = type(value) is dict and not REQUEST_KEYS.isdisjoint(value)
        yield _Value(text[position:end], position, shape_of(value), is_request, _has_names(value))
        count += 1
        position = _skip_space(text, end)
        if text.startswith(",", position):
            commas += 1
            position = _skip_space(text, position + 1)
        elif position == end < len(text) and text[end - 1] not in ']}"':
            raise _syntax_error(text, end, "Invalid number or constant")  # The text 007 is not three values.


def _has_names(value: Any) -> bool:
    return type(value) is list and bool(value) and type(value[0]) is dict and value[0].keys() != {"b64"}


def _lone_instances(value: _Value, target: Target) -> str:
    is_batch = value.is_named_rows or (value.shape and _is_batch(value.shape, target))
    return value.text[1:-1] if is_batch else value.text


def _is_batch(shape: tuple[int, ...], target: Target) -> bool:
    """A lone list is one instance or the list of them. The signature decides, or else its nesting does."""
    if spec := target.only_input():
        as_batch, as_instance = fits(shape, spec.shape), fits((1, *shape), spec.shape)
        # SageMaker's container always takes a flat list of numbers as one instance; clients rely on it.
        if as_batch != as_instance and (len(shape) > 1 or spec.dtype == "string" or target.is_field):
            return as_batch
    return len(shape) > 1


def _joined_instances(first: _Value, values: Iterator[_Value], text: str) -> Iterator[str]:
    """Either every value is an instance, or every value is a request that lists some."""
    for value in values:
        if not first.is_request and not value.is_request:
            yield value.text
        elif not first.is_request or (listed := _listed_instances(value)) is None:
            deque(values, maxlen=0)  # A later syntax error is reported first.
            offset = (value if first.is_request else first).offset
            raise _syntax_error(
                text, offset, 'Several requests are joined only if each is {"instances": [...]}'
            )
        elif listed:
            yield listed


def _join_blocks(instances: Iterator[str]) -> Iterator[str]:
    """Join with commas, about `BLOCK_SIZE` characters at a time."""
    for first in instances:
        block, size = [first], len(first)
        while size <= BLOCK_SIZE and (instance := next(instances, None)):
            block.append(instance)
            size += len(instance) + 1
        yield ",".join(block)


def _listed_instances(value: _Value) -> str | None:
    match = _INSTANCE_LIST.fullmatch(value.text)
    # The first list must be the last too, or more keys follow it.
    if match is None or _DECODER.raw_decode(value.text, match.start(1) - 1)[1] != match.end(1) + 1:
        return None
    return match[1].strip()


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    assert match
    return match.end()


def _syntax_error(text: str, offset: int, reason: str) -> BadRequest:
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    return BadRequest(f"JSON Parse error: line {line}, column {column}: {reason}")
