"""A load, as it was asked for."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Registration:
    """Its fields are a stored format: see mms.supervisor.models.registrations."""

    name: str
    url: str  # as it was given
    settings: dict[str, Any] = field(default_factory=dict)  # likewise
    # The folder that a relative url is under. None for the operator's own loads, which are
    # not held to the model roots and not stored.
    base: str | None = None
    version: str | None = None  # tells apart several loads under one name
    # A workflow's definition, if the request held it in place of a url.
    template: str | None = field(default=None, kw_only=True)

    @property
    def key(self) -> str:
        return f"{self.name}/{self.version}" if self.version else self.name

    @property
    def location(self) -> str:
        return self.url

    @property
    def is_from_store(self) -> bool:
        return isinstance(self, StoreRegistration)


@dataclass(frozen=True)
class StoreRegistration(Registration):
    """An entry of the store, which is loaded from a private copy and may be evicted."""

    folder: str = ""

    @property
    def location(self) -> str:
        return self.folder


@dataclass(frozen=True)
class JobRegistration(Registration):
    """A load for one batch job, whose id is its version. It is neither listed nor stored."""

    job_spec: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class MemberRegistration(Registration):
    """A model of a workflow. It is not stored, and may be among the files fetched for that workflow."""
