"""Handlers of AWS's multi-model-server: `.mar` archives and plain folders."""

import ast
import dataclasses
import os
from pathlib import Path
from typing import Any

from mms.catalog import MMS_HANDLE
from mms.core.errors import BadRequest
from mms.core.units import MIB
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection import manifest
from mms.loading.tree import list_folder

_CUSTOMARY = ("handler.py", "model_handler.py")


@dataclasses.dataclass(frozen=True)
class HandleOptions:
    manifest: dict[str, Any] | None = None


def detect(candidate: Candidate) -> DetectedModel | None:
    """A model that has a manifest, or whose settings name a handler of its own."""
    # An archive that holds nothing but its manifest looks like a wrapper around MAR-INF/.
    root = candidate.root.parent if candidate.root.name == "MAR-INF" else candidate.root
    if not (found := manifest.read(root)):
        return _detected(root, candidate.own_handler) if candidate.own_handler else None
    if not (handler := candidate.own_handler or found.handler or candidate.settings.handler):
        raise BadRequest(f"{manifest.FILE}: the field model.handler is missing, and no handler is set")
    detected = _detected(root, handler)
    return dataclasses.replace(
        detected,
        name=found.name,
        version=found.version,
        options=HandleOptions(found.content),
        notes=found.notes,
    )


def detect_last(candidate: Candidate) -> DetectedModel | None:
    """The handler that is set, or else the only one in a folder that nothing else has claimed."""
    handler = candidate.settings.handler or _only_handler(candidate.root)
    return _detected(candidate.root, handler) if handler else None


def locate(handler: str, root: Path) -> Path | None:
    """The file of `MODULE[:FUNCTION]`. None leaves it to the import system."""
    file = Path(handler.partition(":")[0].removesuffix(".py") + ".py")
    # An archive's handler may keep the folder that it had on its author's machine.
    return next((each for each in (root / file, root / file.name) if os.path.isfile(each)), None)


def _detected(root: Path, handler: str) -> DetectedModel:
    file = locate(handler, root)
    return DetectedModel(
        root,
        convention=MMS_HANDLE,
        options=HandleOptions(),
        entry=file,
        code=(root, file.parent) if file and file.parent != root else (root,),
        settings={"handler": handler},
        threads=1,
        batches_requests=True,
    )


def _only_handler(root: Path) -> str | None:
    scripts = sorted(each for each in list_folder(root).files if each.endswith(".py"))
    handlers = [each for each in scripts if _defines_handle(root / each)]
    found = (
        [each for each in handlers if each in _CUSTOMARY]
        or handlers
        or [each for each in scripts if each in _CUSTOMARY]  # Importing it will show what is wrong.
    )
    if len(found) > 1:
        raise BadRequest(f"found handlers in {', '.join(found)}; choose one with the setting `handler`")
    return found[0] if found else None


def _defines_handle(file: Path) -> bool:
    try:
        if not file.is_file() or file.stat().st_size > MIB or b"handle" not in (source := file.read_bytes()):
            return False
        statements = ast.parse(source).body
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    members = [member for each in statements if isinstance(each, ast.ClassDef) for member in each.body]
    return any(map(_binds_handle, statements + members))


def _binds_handle(statement: ast.stmt) -> bool:
    match statement:
        case ast.FunctionDef(name="handle") | ast.Assign(targets=[ast.Name(id="handle")]):
            return True
    return False
