"""The server's end of a job that workers share.

Batches go out on the given queue, and outcomes come back on one that lives as long as the job. So the
database stays exact, jobs can share a queue, and a worker sees that a job is over when that one is gone.
"""

import contextlib
import logging
import time
from dataclasses import asdict

from mms.core.errors import Error
from mms.jobs.database import JobDatabase
from mms.jobs.spec import Outcome, Spec
from mms.jobs.sqs import NoSuchQueue, Sqs, content_of

log = logging.getLogger(__name__)

_MAX_SENDS = 50
_LOST_AFTER_S = 120.0  # SQS's counts can be a minute behind.
_LOST = "The batch left the queue with no result: it expired, was purged, or was moved by a redrive policy."


class SqsQueue:
    capacity = 1000

    def __init__(self, database: JobDatabase, spec: Spec) -> None:
        assert spec.sqs_url
        self._database, self._spec, self._queue = database, spec, Sqs(spec.sqs_url)
        self._replies = self._queue.create_sibling(f"mms-replies-{spec.job_id}")
        self._alive_at = time.monotonic()

    def advance(self) -> None:
        """Blocks for about a second. Raises what ends the job."""
        try:
            has_sent = self._send()
            if self._collect(wait_s=0 if has_sent else 1) or has_sent or self._queue.size():
                self._alive_at = time.monotonic()
        except NoSuchQueue:
            raise
        except Error as error:  # An outage is waited out, within the job's timeout.
            log.warning("job %s: %s", self._spec.job_id, error)
            time.sleep(1)
            self._alive_at = time.monotonic()
        if time.monotonic() - self._alive_at > _LOST_AFTER_S:
            for number in self._database.taken(self._spec.job_id):
                self._database.settle(self._spec.job_id, Outcome(number, _LOST))

    def close(self, has_ended: bool) -> None:
        if has_ended:
            with contextlib.suppress(NoSuchQueue):
                self._replies.delete_queue()

    def _send(self) -> bool:
        for count in range(_MAX_SENDS):
            if not (batch := self._database.peek(self._spec.job_id)):
                return count > 0
            content = {"job": asdict(self._spec), "replies": self._replies.url, "batch": asdict(batch)}
            self._queue.send(self._spec.batch_id(batch.number), content)
            self._database.take(self._spec.job_id, batch.number)  # A kill before this sends it twice.
        return True

    def _collect(self, wait_s: int) -> bool:
        messages = self._replies.receive(10, wait_s, visibility_s=10)
        for message in messages:
            self._database.settle(self._spec.job_id, Outcome(**content_of(message)))
            self._replies.delete(message)
        return bool(messages)
