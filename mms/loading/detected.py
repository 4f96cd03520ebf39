"""The input and the result of detection."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mms.catalog import NO_CODE, NO_RUNTIME, ConventionSpec, RuntimeSpec
from mms.settings.model import ModelSettings


@dataclass(frozen=True)
class Candidate:
    """A folder that may hold a model."""

    folder: Path
    root: Path  # This is `folder`, inside any wrapper folders.
    name: str
    single_model: bool
    settings: ModelSettings  # These come from the request, mms.toml and the server.
    own_handler: str | None  # This comes from the request or mms.toml, and is no default for all models.
    universal_code: Path | None
    default_model: str | None
    url_prefixes: tuple[str, ...] | None = None  # It may name remote places under these. None allows any.
    poll_s: float | None = None
    only_version: str | None = None
    stopped: Container[str] = ()
    submitted_code: Callable[[], Path | None] = lambda: None  # This fetches --submit-directory.

    def defaults(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of these settings that the user has left alone."""
        return {
            key: value
            for key, value in values.items()
            if getattr(self.settings, key) == getattr(ModelSettings, key)
        }


@dataclass(frozen=True)
class DetectedModel:
    """How to serve a model. The fields mean what they do in `Plan`."""

    root: Path
    runtime: RuntimeSpec = NO_RUNTIME
    servables: dict[str, dict[int, str]] = field(default_factory=dict)
    name: str | None = None  # In single-model mode, this is the model's own name.
    version: str | None = None
    folder_versions: tuple[str, ...] = ()
    source: Path | None = None
    fingerprint: str = ""
    convention: ConventionSpec = NO_CODE
    entry: Path | None = None
    scripts: tuple[Path, ...] = ()  # Its code starts from these files, if `entry` is not Python.
    options: Any = None
    descriptors: bytes = b""
    tensor_config: dict[str, Any] = field(default_factory=dict)
    code: tuple[Path, ...] = ()  # It imports from these folders, with their lib/ and requirements.txt.
    requirements: Path | None = None  # This file stands in for the requirements.txt in `root`.
    imports: tuple[str, ...] = ()  # Its files need these modules, beyond those of the runtime's row.
    also_reads: tuple[str, ...] = ()  # Its configuration names these further local paths.
    environment: dict[str, str] = field(default_factory=dict)
    # These come from the model's own files. The request and mms.toml outrank them.
    settings: dict[str, Any] = field(default_factory=dict)
    threads: int | None = None  # This is the convention's default. None leaves the number to the server.
    batches_requests: bool = False
    notes: tuple[str, ...] = ()
