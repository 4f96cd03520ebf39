"""The `MAR-INF/MANIFEST.json` of a multi-model-server or TorchServe archive."""

import contextlib
import io
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mms.core.documents import Document, read_json, with_values
from mms.core.errors import BadRequest
from mms.core.names import NAME
from mms.core.text import decode_text
from mms.core.units import MIB
from mms.settings import parsers

FILE = "MAR-INF/MANIFEST.json"

_RUNTIMES = ("python", "python2", "python3")
_MAX_BYTES = MIB
_MAX_INDEX_BYTES = 32 * MIB  # A zip's table of contents is read whole.


@dataclass(frozen=True)
class Manifest:
    name: str
    version: str | None
    handler: str | None
    content: dict[str, Any]
    notes: tuple[str, ...]


def root_of(folder: Path) -> Path:
    """An archive that holds nothing but its manifest looks like a wrapper around MAR-INF/."""
    return folder.parent if folder.name == "MAR-INF" else folder


def read(folder: Path) -> Manifest | None:
    """The folder's manifest, if it has one. Raises BadRequest, naming the field that is wrong."""
    if not os.path.isfile(folder / FILE):
        if _is_legacy(folder / "MANIFEST.json"):
            raise BadRequest(
                "this is an archive in multi-model-server's 0.4 format, which is not supported; "
                "give its service a handle(data, context) function and pack it with model-archiver 1.0"
            )
        return None
    try:
        typed, repeats = _parse(_read_file(folder / FILE))
        content = with_values(typed)
    except (OSError, ValueError, RecursionError) as error:
        raise BadRequest(f"{FILE} cannot be read: {error}") from None
    if content.get("runtime") not in _RUNTIMES:
        raise _wrong("runtime", content.get("runtime"), f"one of {', '.join(_RUNTIMES)}")
    if not isinstance(model := content.get("model"), dict):
        raise _wrong("model", model, "an object")
    name, version, handler = model.get("modelName"), typed["model"].get("modelVersion"), model.get("handler")
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise _wrong("model.modelName", name, f"a name that matches {NAME.pattern}")
    try:
        version = None if version in (None, "") else parsers.version(version)
    except ValueError as expected:
        raise _wrong("model.modelVersion", version, str(expected)) from None
    if handler is not None and not (isinstance(handler, str) and handler.isprintable()):
        raise _wrong("model.handler", handler, "MODULE or MODULE:FUNCTION")
    notes = tuple(f"{FILE}: {each}, and its last value counts" for each in repeats)
    return Manifest(name, version, handler or None, content, notes)


def declared_name(path: Path) -> str | None:
    """The valid `modelName` of a folder or a `.mar`, if any. It unpacks nothing and never raises."""
    try:
        document = _parse(_read_packed(path) if path.is_file() else _read_file(path / FILE))
        name = with_values(document.content["model"]["modelName"])
    except Exception:  # A broken zip can raise whatever its decompressor does.
        return None
    return name if isinstance(name, str) and NAME.fullmatch(name) else None


def _read_file(path: Path) -> bytes:
    if not path.is_file():  # Opening a pipe would block.
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        return file.read(_MAX_BYTES + 1)


def _read_packed(path: Path) -> bytes:
    with _SmallReads(path) as file, zipfile.ZipFile(file) as archive:
        # The other methods inflate a whole block at once, however large it turns out.
        if archive.getinfo(FILE).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("the manifest is neither stored nor deflated")
        return archive.open(FILE).read(_MAX_BYTES + 1)


class _SmallReads(io.FileIO):
    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_INDEX_BYTES:
            raise ValueError("the archive's table of contents is too large")
        return super().read(size)


def _parse(data: bytes) -> Document:
    if len(data) > _MAX_BYTES:
        raise ValueError(f"it is larger than {_MAX_BYTES} bytes")
    document = read_json(decode_text(data, FILE))
    if not isinstance(document.content, dict):
        raise ValueError("it is not a JSON object")
    return document


def _is_legacy(path: Path) -> bool:
    """A file that cannot be read as a manifest may be any model's own."""
    with contextlib.suppress(OSError, ValueError, RecursionError, BadRequest):
        return bool(_parse(_read_file(path)).content.keys() & {"Model", "Model-Archive-Version"})
    return False


def _wrong(field: str, value: object, expected: str) -> BadRequest:
    found = "is missing" if value is None else f"is {value!r:.80}"
    return BadRequest(f"{FILE}: the field {field} {found}; expected {expected}")
