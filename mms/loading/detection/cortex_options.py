"""What a Cortex project tells its instances. This is apart from detection, so that they need no YAML."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Models:
    """A predictor's `models`: either `paths` by name, or a `dir` with a folder for each."""

    paths: dict[str, str] = field(default_factory=dict)
    dir: str | None = None
    default: str | None = None
    signature_keys: dict[str, str] = field(default_factory=dict)
    signature_key: str | None = None  # This is for the models that have none of their own.
    cache_size: int | None = None
    disk_cache_size: int | None = None
    poll_s: float = 2.0

    @property
    def locations(self) -> list[str]:
        return [self.dir] if self.dir else list(self.paths.values())


@dataclass(frozen=True)
class Proto:
    descriptors: bytes
    module: str
    sources: dict[str, bytes]  # These are the generated files, by their relative paths.


@dataclass(frozen=True)
class CortexOptions:
    type: str  # This is the manifest's `python`, `tensorflow` or `onnx`.
    class_name: str
    config: dict[Any, Any]
    log_level: str
    models: Models | None
    proto: Proto | None
