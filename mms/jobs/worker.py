"""The process of `mms worker` that takes batches from SQS."""

import contextlib
import logging
import sys
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mms.core.errors import Error
from mms.ipc import helper_process
from mms.ipc.paths import Paths
from mms.jobs.context import JobContext
from mms.jobs.spec import Batch, Interrupted, Outcome, Spec
from mms.jobs.sqs import Message, NoSuchQueue, Sqs, content_of
from mms.jobs.target import ModelLost, Target
from mms.jobs.waiting import WaitedTooLong, Waiter, may_clear
from mms.settings.server import Settings
from mms.system import processes

log = logging.getLogger("mms.jobs")

_LONG_POLL_S = 10
_SPARE_DELIVERIES = 5  # Workers may die or stop through no fault of the batch.
_UNSEEN_PAUSES_S = (1, 5, 20)  # A batch comes back after each, while its job's reply queue cannot be seen.
_CANNOT_START = 3


class Worker:
    def __init__(self, context: JobContext, queue: Sqs, stopping: threading.Event) -> None:
        self._context, self._queue, self._stopping = context, queue, stopping
        self._visibility_s = context.settings.job_visibility
        self._targets: dict[str, tuple[Target, Sqs]] = {}
        self._seen_jobs = deque[str](maxlen=1000)  # Their reply queues have been there.
        self.threads = max(context.settings.model.min_worker, 1)
        self._slots = threading.BoundedSemaphore(self.threads)

    def work(self) -> None:
        while not self._stopping.is_set():
            try:
                for message in self._queue.receive(1, _LONG_POLL_S, self._visibility_s):
                    with self._slots:
                        self._handle(message)
            except Exception as error:  # The message comes back by itself.
                log.warning("%s", error, exc_info=not isinstance(error, Error))
                self._stopping.wait(2)

    def release_ended_jobs(self) -> None:
        for job_id, (_, replies) in list(self._targets.items()):
            with contextlib.suppress(Error):
                if not replies.exists():
                    self._context.release(job_id)
                    del self._targets[job_id]

    def finish(self) -> None:
        """Wait for the running batches, but not for polls."""
        for _ in range(self.threads):
            self._slots.acquire()

    def _handle(self, message: Message) -> None:
        try:
            content = content_of(message)
            spec, batch, replies = Spec(**content["job"]), Batch(**content["batch"]), Sqs(content["replies"])
        except (ValueError, LookupError, TypeError) as error:
            raise Error(f"leaving message {message['MessageId']}, which cannot be read: {error}") from None
        name, deliveries = spec.batch_id(batch.number), int(message["Attributes"]["ApproximateReceiveCount"])
        spare = spec.attempts + _SPARE_DELIVERIES - deliveries
        try:
            replies.size()
            with self._kept_invisible(message):
                outcome = self._run(spec, batch, replies, spare)
            replies.send(name, self._with_dead_letter(spec, outcome, content).for_server())
        except Interrupted:
            self._queue.set_visibility(message, 0)
            return
        except NoSuchQueue as error:
            if spec.job_id not in self._seen_jobs:  # Otherwise the job has been stopped, or has ended.
                cause = f"{error}, so the job has ended, has only just begun, or is hidden from this worker"
                if deliveries <= len(_UNSEEN_PAUSES_S):
                    log.info("leaving %s for now: %s", name, cause)
                    self._queue.set_visibility(message, _UNSEEN_PAUSES_S[deliveries - 1])
                    return
                log.warning("dropping %s: %s", name, cause)
        except Error as error:
            if spare >= 0 or may_clear(error):
                raise Error(f"leaving {name} to another worker: {error}") from None
            log.warning("dropping %s: %s", name, error)  # The server then reports it as lost.
        self._queue.delete(message)

    def _with_dead_letter(self, spec: Spec, outcome: Outcome, content: dict[str, Any]) -> Outcome:
        """Send a failed batch to the job's dead-letter queue. The outcome says so if that is refused."""
        try:
            if outcome.error is not None and spec.sqs_dead_letter_queue:
                dead_letters = self._queue.find_sibling(spec.sqs_dead_letter_queue["arn"])
                dead_letters.send(spec.batch_id(outcome.number), content | {"error": outcome.error})
        except Error as error:
            if may_clear(error):
                raise
            return replace(outcome, error=f"{outcome.error} (It is not in the dead-letter queue: {error})")
        return outcome

    def _run(self, spec: Spec, batch: Batch, replies: Sqs, spare: int) -> Outcome:
        if spec.job_id not in self._seen_jobs:
            self._seen_jobs.append(spec.job_id)
        if spare < 0:
            return Outcome(
                batch.number, "Every worker that took the batch died or stopped before it was done."
            )
        waiter = Waiter(spec.job_id, self._context.settings.job_max_wait, self._stopping)
        new = Target(self._context, spec, self.threads, waiter), replies
        try:
            return self._targets.setdefault(spec.job_id, new)[0].run(batch)
        except (ModelLost, WaitedTooLong) as error:
            if spare:
                raise
            return Outcome(batch.number, error.message)

    @contextlib.contextmanager
    def _kept_invisible(self, message: Message) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(self._visibility_s / 3):
                try:
                    self._queue.set_visibility(message, self._visibility_s)
                except Error as error:
                    log.warning("%s", error)

        (renewing := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            renewing.join()


def main(settings: Settings, paths: Paths) -> None:
    assert settings.job_queue
    stopping = processes.sigterm_event()
    try:
        (queue := Sqs(settings.job_queue)).size()
    except Error as error:
        log.error("%s", error)
        sys.exit(_CANNOT_START)
    worker = Worker(JobContext(settings, paths), queue, stopping)
    for _ in range(worker.threads):
        threading.Thread(target=worker.work, daemon=True).start()
    log.info("taking batches from %s", queue.url)
    while not stopping.wait(_LONG_POLL_S):
        worker.release_ended_jobs()
    processes.exit_after(worker.finish)


if __name__ == "__main__":
    main(*helper_process.begin("mms-jobs"))
