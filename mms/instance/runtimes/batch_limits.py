"""The batching limits that a model's settings leave open, the same for every runtime."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from mms.instance import backlog, metrics
from mms.ipc.batching_notes import BatchingNotes
from mms.ipc.plan import InstanceSpec
from mms.settings.model import ModelSettings

if TYPE_CHECKING:
    from mms.tensors.batching import BatchPolicy

_THREADS = 2  # One slow batch does not stop the model, and more threads would make the batches smaller.
_UNLIMITED_BATCHES = 1_000_000  # The instance's own queue fills long before this.


def batch_threads(settings: ModelSettings) -> int:
    return settings.batch_threads or _THREADS


def queued_batches(settings: ModelSettings) -> int:
    return settings.max_enqueued_batches or _UNLIMITED_BATCHES


@functools.cache
def notes_in(path: Path) -> BatchingNotes:
    return BatchingNotes(path)


def batch_policy(spec: InstanceSpec) -> "BatchPolicy | None":
    from mms.tensors.batching import BatchPolicy  # It imports NumPy, which a child server can do without.

    if (settings := spec.plan.settings).batch_size == 1:
        return None
    delay_s = settings.max_batch_delay / 1000
    return BatchPolicy(
        settings.batch_size,
        delay_s,
        batch_threads(settings),
        queued_batches(settings),
        on_run=metrics.note_batch,
        has_backlog=backlog.exists,
        report=notes_in(spec.paths.batching_notes(spec.id)).report,
    )
