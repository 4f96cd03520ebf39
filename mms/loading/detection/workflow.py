"""Workflows: a folder with `workflow.json`, `.yml` or `.yaml`, such a file alone, or its text."""

import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mms import sources
from mms.catalog import WORKFLOW, runtime_of
from mms.core.errors import BadRequest
from mms.core.registration import Registration
from mms.core.text import decode_text
from mms.core.units import MIB
from mms.loading.detected import Candidate, DetectedModel
from mms.settings.model import read_overrides
from mms.settings.server import Settings
from mms.workflows.definition import Definition, parse

_SUFFIXES = (".json", ".yml", ".yaml")
_DJL_SPELLINGS = {
    "min_workers": "min_worker",
    "max_workers": "max_worker",
    "max_batch_delay_millis": "max_batch_delay",
    "max_idle_seconds": "max_idle_time",
    "queue_size": "job_queue_size",
    "load_on_devices": "device",
}


@dataclass(frozen=True)
class WorkflowOptions:
    definition: Definition
    functions: dict[str, tuple[str, str]]  # An alias leads to a file or a module, and a function in it.
    members: dict[str, Registration] = field(default_factory=dict)  # The keys are aliases.
    keys: dict[str, str] = field(default_factory=dict)  # An alias leads to the key of its member's record.
    server: Settings = field(default_factory=Settings)  # The workflow's client needs these.

    @property
    def function_files(self) -> list[Path]:
        return [Path(source) for source, _ in self.functions.values() if source.endswith(".py")]


def detect(candidate: Candidate) -> DetectedModel | None:
    files = (candidate.root / f"workflow{suffix}" for suffix in _SUFFIXES)
    return next(filter(None, map(from_file, files)), None)


def from_file(file: Path) -> DetectedModel | None:
    if file.suffix not in _SUFFIXES or not os.path.isfile(file) or runtime_of(file):
        return None
    if file.stat().st_size > MIB:
        raise BadRequest(f"{file.name} is too large for a workflow's definition, whose limit is 1 MiB")
    text = decode_text(file.read_bytes(), file.name, has_comments=True)
    return _detected(parse(text, file.name), file.parent, file)


def from_template(text: str, base: Path) -> DetectedModel:
    return _detected(parse(text), base, None)


def members(detected: DetectedModel, owner: Registration) -> dict[str, Registration]:
    """The models that a workflow needs, by alias. Only the operator's own are free of the model roots."""
    definition: Definition = detected.options.definition
    base = owner.base or (str(detected.root) if owner.is_from_store else None)
    return {
        alias: Registration(
            f"{owner.name}.{alias}",
            _locate(each.url, detected.root, owner),
            _settings(alias, each.settings),
            base,
            is_member=True,
        )
        for alias, each in definition.models.items()
    }


def _detected(definition: Definition, root: Path, file: Path | None) -> DetectedModel:
    functions = {
        alias: _function(alias, reference, root, is_inline=not file)
        for alias, reference in definition.functions.items()
    }
    options = WorkflowOptions(definition, functions)
    folders = [each.parent for each in options.function_files]
    return DetectedModel(
        root,
        name=definition.name,
        version=definition.version,
        convention=WORKFLOW,
        entry=file,
        scripts=tuple(options.function_files),
        options=options,
        code=tuple(dict.fromkeys([root, *folders] if file and functions else folders)),
    )


def _function(alias: str, reference: str, root: Path, is_inline: bool) -> tuple[str, str]:
    """The file or importable module, and the function in it."""
    module, _, attribute = reference.rpartition(":")
    # A definition sent in a request could otherwise run any installed code, such as `os:system`.
    if not module.endswith(".py") and not is_inline:
        return module, attribute
    file = root / (module if module.endswith(".py") else f"{module.replace('.', '/')}.py")
    if not os.path.isfile(file):
        raise BadRequest(f"function {alias} is unknown: there is no file {file}")
    return str(file), attribute


def _locate(url: str, root: Path, owner: Registration) -> str:
    if sources.is_remote(url):
        return url
    path = url.removeprefix("file://")
    here = Path(os.path.normpath(root / path))
    if os.path.isabs(path) or owner.template or (here.is_relative_to(root) and os.path.exists(here)):
        return str(here)
    # `root` may be a private copy, so what it lacks is looked for where the definition came from.
    if not sources.is_remote(owner.url):
        source = Path(owner.base or os.getcwd(), owner.url.removeprefix("file://"))
        return str(here) if root.is_relative_to(source) else _beside(str(source), path)
    origin = urlsplit(owner.url)
    return origin._replace(path=_beside(origin.path or "/", path), query="").geturl()


def _beside(origin: str, relative: str) -> str:
    folder = posixpath.dirname(origin) if origin.endswith(_SUFFIXES) else origin
    return posixpath.normpath(posixpath.join(folder, relative))


def _settings(alias: str, given: dict[str, Any]) -> dict[str, Any]:
    snake = {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower(): value for key, value in given.items()}
    settings = {_DJL_SPELLINGS.get(key, key): value for key, value in snake.items() if key != "engine"}
    try:
        read_overrides(settings)
    except BadRequest as error:
        raise BadRequest(f"model {alias}: {error}") from None
    return settings
