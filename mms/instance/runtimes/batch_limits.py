"""The batching limits that a model's settings leave open, the same for every runtime."""

from typing import TYPE_CHECKING

from mms.instance import metrics
from mms.settings.model import ModelSettings

if TYPE_CHECKING:
    from mms.tensors.batching import BatchPolicy

_THREADS = 2  # one slow batch does not stop the model, and more would make the batches smaller
_UNLIMITED_BATCHES = 1_000_000  # the instance's own queue fills long before


def batch_threads(settings: ModelSettings) -> int:
    return settings.batch_threads or _THREADS


def queued_batches(settings: ModelSettings) -> int:
    return settings.max_enqueued_batches or _UNLIMITED_BATCHES


def batch_policy(settings: ModelSettings) -> "BatchPolicy | None":
    from mms.tensors.batching import BatchPolicy  # it loads NumPy, which a TF Serving child can do without

    if settings.batch_size == 1:
        return None
    delay_s = settings.max_batch_delay / 1000
    return BatchPolicy(
        settings.batch_size,
        delay_s,
        batch_threads(settings),
        queued_batches(settings),
        on_run=metrics.note_batch,
    )
