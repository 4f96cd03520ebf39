"""The server's end of a job that workers share.

Batches go out on the given queue, and outcomes come back on one that lives as long as the job. So the
database stays exact, jobs can share a queue, and a worker sees that a job is over when that one is gone.
"""

import contextlib
import logging
import time
from dataclasses import asdict

from mms.core.errors import BadRequest, Error, Unavailable
from mms.jobs import sqs
from mms.jobs.database import JobDatabase
from mms.jobs.spec import Batch, Outcome, Spec
from mms.jobs.sqs import NoSuchQueue, Sqs, content_of
from mms.jobs.waiting import Waiter

log = logging.getLogger(__name__)

_MAX_SENDS = 50
_NEW_QUEUE_S = 1.0  # SQS asks for at least this long between a queue's creation and its use.
_LOST_AFTER_S = 120.0  # SQS's counts can be a minute behind.
_LOST = (
    "The batch left the queue with no result: it expired, was purged, was moved by a redrive policy,"
    " or reached only workers that may not use the job's reply queue."
)


class SizeLimit:
    """Each message holds the job as well as a batch, and a queue has a limit of its own. Raises Error."""

    def __init__(self, spec: Spec) -> None:
        assert spec.sqs_url
        self._limit = Sqs(spec.sqs_url).attribute("MaximumMessageSize")
        replies = f"{spec.sqs_url.rpartition('/')[0]}/{_reply_queue(spec)}"
        self._taken = len(sqs.encode(_content(spec, replies, Batch(0, ""))).encode())
        self._check(self._taken, "the job without any items", "make its config smaller")

    def check(self, batch: Batch) -> None:
        size = self._taken + len(sqs.encode(batch.items).encode()) + len(str(batch.number))
        self._check(size, f"batch {batch.number} with the job's config", "lower batch_size")

    def _check(self, size: int, subject: str, remedy: str) -> None:
        if size > self._limit:
            raise BadRequest(
                f"{subject} makes a message of {size} bytes, and the queue's MaximumMessageSize"
                f" is {self._limit}; {remedy}"
            )


class SqsQueue:
    capacity = 1000

    def __init__(self, database: JobDatabase, spec: Spec, waiter: Waiter) -> None:
        assert spec.sqs_url
        self._database, self._spec, self._waiter, self._queue = database, spec, waiter, Sqs(spec.sqs_url)
        self._retention_s = waiter.call(self._queue.attribute, "MessageRetentionPeriod")
        self._replies = waiter.call(self._queue.create_sibling, _reply_queue(spec))
        self._is_new = True
        self._alive_at = self._sent_at = time.monotonic()

    def advance(self) -> None:
        """Blocks for about a second, or through an outage. Raises what ends the job."""
        if self._is_new:
            self._waiter.pause(_NEW_QUEUE_S)
            self._waiter.call(self._require_replies)
            self._is_new = False
        self._waiter.call(self._exchange)

    def close(self, has_ended: bool) -> None:
        try:
            if has_ended:
                with contextlib.suppress(NoSuchQueue):
                    self._replies.delete_queue()
        except Error as error:
            log.warning("job %s leaves its reply queue behind: %s", self._spec.job_id, error)

    def _require_replies(self) -> None:
        if not self._replies.exists():
            raise Unavailable(f"the new queue {self._replies.url} cannot be seen; may the server use it?")

    def _exchange(self) -> None:
        try:
            has_sent = self._send()
            if self._collect(wait_s=0 if has_sent else 1) or has_sent or self._may_hold_batches():
                self._alive_at = time.monotonic()
        except Error:
            self._alive_at = time.monotonic()
            raise
        if time.monotonic() - self._alive_at > _LOST_AFTER_S:
            for number in self._database.taken(self._spec.job_id):
                self._database.settle(self._spec.job_id, Outcome(number, _LOST))

    def _may_hold_batches(self) -> bool:
        """Others' messages can keep a shared queue from ever being empty."""
        return time.monotonic() - self._sent_at < self._retention_s and self._queue.size() > 0

    def _send(self) -> bool:
        for count in range(_MAX_SENDS):
            if not (batch := self._database.peek(self._spec.job_id)):
                return count > 0
            self._queue.send(
                self._spec.batch_id(batch.number), _content(self._spec, self._replies.url, batch)
            )
            self._sent_at = time.monotonic()
            # A kill before this sends it twice.
            self._waiter.call(self._database.take, self._spec.job_id, batch.number)
        return True

    def _collect(self, wait_s: int) -> bool:
        messages = self._replies.receive(10, wait_s, visibility_s=10)
        for message in messages:
            self._waiter.call(self._database.settle, self._spec.job_id, Outcome(**content_of(message)))
            with contextlib.suppress(Error):  # Its receipt may have expired, and a repeat does no harm.
                self._replies.delete(message)
        return bool(messages)


def _reply_queue(spec: Spec) -> str:
    return f"mms-replies-{spec.job_id}"


def _content(spec: Spec, replies: str, batch: Batch) -> dict[str, object]:
    number = sqs.ROWS_FORMAT if spec.works_on_rows else sqs.FORMAT
    return {"format": number, "job": spec.for_workers(), "replies": replies, "batch": asdict(batch)}
