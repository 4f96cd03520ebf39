"""A model, as it was asked for."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

# These fields are in registrations.json. Its format 1 lacks the last.
STORED_FIELDS = ("name", "url", "settings", "base", "version", "template", "stopped")


@dataclass(frozen=True)
class Registration:
    """The url and the settings are kept as they were given."""

    name: str
    url: str
    settings: dict[str, Any] = field(default_factory=dict)
    # A relative url is under this folder. The operator's own models have none, so they are neither held
    # to the model roots nor stored.
    base: str | None = None
    version: str | None = None  # This tells apart several models under one name.
    _: KW_ONLY
    template: str | None = None  # A request may hold a workflow's definition in place of a url.
    stopped: dict[str, str] = field(default_factory=dict)  # The replay gate's reasons are by version.
    may_be_mended: str | None = None  # The gate tries this stopped version again, if it has requests.
    folder: str | None = None  # Another model has fetched and unpacked the files here.
    only_version: str | None = None  # Of its numbered folders, just this one is loaded.
    is_workflow: bool = False  # It is known to be one before its files are read.
    is_member: bool = False  # It is part of a workflow, and may be among that workflow's files.
    store_copy: str | None = None  # An entry of the store is loaded from this private folder.
    fingerprints: dict[str, str] = field(default_factory=dict)  # These are by version, and "" is the entry.
    job_spec: dict[str, Any] | None = None  # This batch job has the model to itself.

    @property
    def key(self) -> str:
        return f"{self.name}/{self.version}" if self.version else self.name

    @property
    def location(self) -> str:
        return self.folder or self.store_copy or self.url

    @property
    def is_from_store(self) -> bool:
        return self.store_copy is not None
