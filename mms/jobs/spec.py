"""A job, its batches and what becomes of them. The fields are a stored and a wire format."""

import enum
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from mms.core.versions import UNVERSIONED

COMPLETION = 0  # This numbers the marker that follows the last batch. Batches count from 1.

_FORMAT_2 = ("id_column", "set_aside", "is_csv", "is_unversioned")


class Status(enum.StrEnum):
    ENQUEUING = "status_enqueuing"
    RUNNING = "status_running"
    SUCCEEDED = "status_succeeded"
    COMPLETED_WITH_FAILURES = "status_completed_with_failures"
    ENQUEUE_FAILED = "status_enqueue_failed"
    WORKER_ERROR = "status_worker_error"
    WORKER_OOM = "status_worker_oom"
    TIMED_OUT = "status_timed_out"
    STOPPED = "status_stopped"
    UNEXPECTED_ERROR = "status_unexpected_error"


class Interrupted(Exception):
    """The job or the process is stopping. The running batch is not to blame."""


@dataclass(frozen=True)
class Spec:
    job_id: str
    model: str
    created_time: str
    model_version: str | None = None
    output: str | None = None
    workers: int = 1
    attempts: int = 3
    timeout: float | None = None
    payload: str | None = None  # This is `list`, `instances` or `csv`, and None chooses by the model.
    config: dict[str, Any] = field(default_factory=dict)
    sqs_url: str | None = None
    sqs_dead_letter_queue: dict[str, Any] | None = None
    # Format 2 has added these.
    id_column: str | None = None
    set_aside: bool = False
    is_csv: bool = False  # Each item is a row of texts: an object if its file has a header, or else a list.
    is_unversioned: bool = False  # It started on code that has no version, and stays on that.

    @property
    def version(self) -> str | None:
        return self.model_version or (UNVERSIONED if self.is_unversioned else None)

    @property
    def works_on_rows(self) -> bool:
        return bool(self.id_column or self.set_aside or self.is_csv or self.payload == "csv")

    def for_workers(self) -> dict[str, Any]:
        """A job that uses nothing of format 2 can be run by a worker of format 1."""
        return {
            key: value for key, value in asdict(self).items() if self.works_on_rows or key not in _FORMAT_2
        }

    def describe(self) -> dict[str, Any]:
        """The fields, with the further names that Cortex's clients and predictors read."""
        shown = {key: value for key, value in asdict(self).items() if value or key not in _FORMAT_2}
        shown.pop("is_unversioned", None)
        return shown | {"api_name": self.model, "api_id": self.model, "kind": "BatchAPI"}

    def batch_id(self, number: int) -> str:
        return f"{self.job_id}-{'complete' if number == COMPLETION else f'{number:08}'}"


@dataclass(frozen=True)
class Source:
    kind: str  # This is item_list, file_path_lister or delimited_files.
    batch_size: int = 1
    paths: list[str] = field(default_factory=list)
    includes: list[str] = field(default_factory=list)
    excludes: list[str] = field(default_factory=list)
    format: str | None = None  # This is `jsonl` or `csv`, and None goes by the files' names.
    header: bool | None = None


@dataclass(frozen=True)
class Batch:
    number: int
    items: str  # This is a JSON list.


@dataclass(frozen=True)
class Outcome:
    number: int
    error: str | None = None  # This is set if the batch was given up.
    failed_attempts: int = 0
    seconds: float = 0.0
    set_aside: list[tuple[int, str]] = field(default_factory=list)  # Each is a row's place and its error.

    def for_server(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value or key != "set_aside"}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
