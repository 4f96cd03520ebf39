"""Handlers of AWS's multi-model-server: `.mar` archives and plain folders."""

import ast
import dataclasses
import os
from pathlib import Path
from typing import Any

from mms.catalog import MMS_HANDLE
from mms.core.errors import BadRequest
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection import manifest, scripts
from mms.loading.tree import list_folder

_CUSTOMARY = ("handler.py", "model_handler.py")


@dataclasses.dataclass(frozen=True)
class HandleOptions:
    manifest: dict[str, Any] | None = None


def detect(candidate: Candidate) -> DetectedModel | None:
    """A model that has a manifest, or whose settings name a handler of its own."""
    root = manifest.root_of(candidate.root)
    if not (found := manifest.read(root)):
        return with_handler(root, candidate.own_handler) if candidate.own_handler else None
    if not (handler := candidate.own_handler or found.handler or candidate.settings.handler):
        raise BadRequest(f"{manifest.FILE}: the field model.handler is missing, and no handler is set")
    detected = with_handler(root, handler)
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
    return with_handler(candidate.root, handler) if handler else None


def locate(handler: str, root: Path) -> Path | None:
    """The file of `MODULE[:FUNCTION]`. None leaves it to the import system."""
    file = Path(handler.partition(":")[0].removesuffix(".py") + ".py")
    # An archive's handler may keep the folder that it had on its author's machine.
    return next((each for each in (root / file, root / file.name) if os.path.isfile(each)), None)


def with_handler(root: Path, handler: str) -> DetectedModel:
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


def handlers_in(root: Path) -> list[str]:
    """The files that could be the folder's handler."""
    files = sorted(each for each in list_folder(root).files if each.endswith(".py"))
    handlers = [each for each in files if _defines_handle(root / each)]
    return (
        [each for each in handlers if each in _CUSTOMARY]
        or handlers
        or [each for each in files if each in _CUSTOMARY]  # Importing it will show what is wrong.
    )


def _only_handler(root: Path) -> str | None:
    found = handlers_in(root)
    if len(found) > 1:
        raise BadRequest(f"found handlers in {', '.join(found)}; choose one with the setting `handler`")
    return found[0] if found else None


def _defines_handle(file: Path) -> bool:
    statements = scripts.statements(file, b"handle")
    members = [member for each in statements if isinstance(each, ast.ClassDef) for member in each.body]
    return any(map(_binds_handle, statements + members))


def _binds_handle(statement: ast.stmt) -> bool:
    match statement:
        case ast.FunctionDef(name="handle") | ast.Assign(targets=[ast.Name(id="handle")]):
            return True
    return False
