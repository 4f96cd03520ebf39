"""Multipart and URL-encoded forms."""

import dataclasses
import functools
import mimetypes
import re
from pathlib import PurePosixPath
from urllib.parse import parse_qsl

from python_multipart.multipart import MultipartParser, parse_options_header

from mms.core.errors import BadRequest
from mms.core.file_types import DATA_TYPES
from mms.core.signature import Batch
from mms.core.text import decode_text
from mms.ipc.messages import JSON
from mms.payloads import media, table
from mms.payloads.call import Call, Target

_MAX_PARTS = 10_000
_JSON_START = re.compile(r'\s*[\[{"]', re.ASCII)
# This is Python's own table, so that the reading of a form does not depend on the host's.
_EXTENSIONS = mimetypes.types_map | DATA_TYPES
# Clients give these to a file that they do not know. Browsers on Windows give CSV files Excel's type.
_VAGUE_TYPES = {"", media.BYTES, "text/plain", "application/vnd.ms-excel"}


@dataclasses.dataclass(frozen=True, slots=True)
class Part:
    name: str
    filename: str | None
    content_type: str | None
    data: bytes


def parse_form(body: bytes, content_type: str) -> list[Part]:
    """The parts of a multipart or URL-encoded body, in order. Raises BadRequest."""
    return _parse(body, media.parse_media_type(content_type))


def decode(body: bytes, media_type: media.MediaType, target: Target) -> Call:
    if media_type.name == media.URL_ENCODED and (b"=" not in body or _JSON_START.match(_preview(body))):
        return table.decode(body, JSON, target)  # `curl -d` calls everything a form.
    parts = _parse(body, media_type)
    if len(parts) == 1:
        return table.decode(parts[0].data, _type_of(parts[0], target), target)
    from mms.payloads import arrays

    target.require_predict("a form with several fields")
    names = {part.name for part in parts}
    signature = target.signature().including(names)
    if names != signature.inputs.keys():
        raise BadRequest(
            f"The form needs one file or field, or else one for each input {sorted(signature.inputs)}, "
            f"but it has {sorted(names)!r:.200}"
        )
    calls: dict[str, list[Call]] = {name: [] for name in names}
    for part in parts:
        alone = functools.partial(
            dataclasses.replace, signature, inputs={part.name: signature.inputs[part.name]}, optional={}
        )
        narrowed = Target(target.verb, alone, is_field=True)
        try:
            calls[part.name].append(table.decode(part.data, _type_of(part, narrowed), narrowed))
        except BadRequest as error:
            raise BadRequest(f"Form field {part.name}: {error.message}") from None
    return Batch({name: arrays.join(each, name, signature) for name, each in calls.items()})


def declared_type(part: Part) -> str | None:
    """What its header or its file's name says, if either is clear."""
    declared = media.parse_media_type(part.content_type or "").name
    if declared in (media.MULTIPART, media.URL_ENCODED):
        raise BadRequest(f"Form field {part.name!r:.80} is itself a form")
    if part.content_type and declared not in _VAGUE_TYPES:
        return part.content_type
    return _EXTENSIONS.get(PurePosixPath(part.filename or "").suffix.lower())


def _type_of(part: Part, target: Target) -> str:
    if declared := declared_type(part):
        return declared
    is_string = target.takes_one_string()
    if is_string and (part.filename or part.name in target.signature().inputs):
        return media.BYTES
    if not is_string and part.data.startswith(b"\x93NUMPY"):
        return media.NPY
    if _JSON_START.match(text := _preview(part.data)):
        return JSON
    return media.BYTES if is_string or "\0" in text else media.CSV


def _preview(data: bytes) -> str:
    """Text to tell the format by. Latin-1 takes any byte, so that binary data is not refused here."""
    return decode_text(data, "The form", "latin-1")


def _parse(body: bytes, media_type: media.MediaType) -> list[Part]:
    try:
        if media_type.name != media.URL_ENCODED:
            return _parse_multipart(body, media_type.parameters.get("boundary", ""))
        # Latin-1 carries any byte through unchanged.
        pairs = parse_qsl(body.decode("latin-1"), True, encoding="latin-1", max_num_fields=_MAX_PARTS)
    except ValueError as error:
        raise BadRequest(f"The form cannot be read: {error}") from None
    return [Part(_text(name.encode("latin-1")), None, None, data.encode("latin-1")) for name, data in pairs]


def _parse_multipart(body: bytes, boundary: str) -> list[Part]:
    if not boundary:
        raise ValueError("its Content-Type has no boundary")
    parts: list[Part] = []
    headers: dict[bytes, bytes] = {}
    key, value, data = bytearray(), bytearray(), bytearray()
    ended = []

    def end_header() -> None:
        headers[bytes(key.lower())] = bytes(value)
        key.clear()
        value.clear()

    def end_part() -> None:
        if len(parts) == _MAX_PARTS:
            raise ValueError(f"it has more than {_MAX_PARTS} parts")
        _, options = parse_options_header(headers.get(b"content-disposition"))
        filename, content_type = options.get(b"filename", b""), headers.get(b"content-type", b"")
        name = _text(options.get(b"name", b""))
        parts.append(Part(name, _text(filename) or None, _text(content_type) or None, bytes(data)))
        headers.clear()
        data.clear()

    MultipartParser(
        boundary,
        {
            "on_header_field": lambda chunk, start, end: key.extend(chunk[start:end]),
            "on_header_value": lambda chunk, start, end: value.extend(chunk[start:end]),
            "on_header_end": end_header,
            "on_part_data": lambda chunk, start, end: data.extend(chunk[start:end]),
            "on_part_end": end_part,
            "on_end": lambda: ended.append(True),
        },
    ).write(body)
    if not ended:
        raise ValueError("it ends before its closing boundary")
    return parts


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
