"""What a kind of model is asked, and what it answers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mms.catalog import NO_CODE, NO_RUNTIME, ConventionSpec, RuntimeSpec
from mms.settings.model import ModelSettings


@dataclass(frozen=True)
class Candidate:
    """A folder that may hold a model."""

    folder: Path
    root: Path  # the same, inside any wrapper folders
    name: str
    single_model: bool
    settings: ModelSettings  # from the request, mms.toml and the server
    own_handler: str | None  # from the request or mms.toml, so not a default for all models
    universal_code: Path | None
    default_model: str | None
    url_prefixes: tuple[str, ...] | None = None  # remote locations that it may name; None is any
    poll_s: float | None = None


@dataclass(frozen=True)
class DetectedModel:
    """How to serve it. The fields mean what they do in `Plan`."""

    root: Path
    runtime: RuntimeSpec = NO_RUNTIME
    servables: dict[str, dict[int, str]] = field(default_factory=dict)
    name: str | None = None  # in single-model mode, the model's own name
    version: str | None = None
    convention: ConventionSpec = NO_CODE
    entry: Path | None = None
    options: Any = None
    descriptors: bytes = b""
    code: tuple[Path, ...] = ()  # folders to import from, with their lib/ and requirements.txt
    also_reads: tuple[str, ...] = ()  # further local paths that its configuration names
    environment: dict[str, str] = field(default_factory=dict)
    # Settings from the model's own files. The request and mms.toml outrank them.
    settings: dict[str, Any] = field(default_factory=dict)
    threads: int | None = None  # the convention's default; None is a pool
    batches_requests: bool = False
    notes: tuple[str, ...] = ()
