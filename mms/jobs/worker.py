"""The process of `mms worker` that takes batches from SQS."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from dataclasses import asdict

from mms.core.errors import Error
from mms.ipc import helper_process
from mms.ipc.paths import Paths
from mms.jobs.spec import Batch, Interrupted, Outcome, Spec
from mms.jobs.sqs import Message, NoSuchQueue, Sqs, content_of
from mms.jobs.target import JobContext, ModelLost, Target
from mms.settings.server import Settings
from mms.system import processes

log = logging.getLogger("mms.jobs")

_LONG_POLL_S = 10
_SPARE_DELIVERIES = 5  # Workers may die or stop through no fault of the batch.
_CANNOT_START = 3


class Worker:
    def __init__(self, context: JobContext, queue: Sqs, stopping: threading.Event) -> None:
        self._context, self._queue, self._stopping = context, queue, stopping
        self._visibility_s = context.settings.job_visibility
        self._targets: dict[str, tuple[Target, Sqs]] = {}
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
        if replies.exists():  # Otherwise the job has been stopped, or has ended.
            try:
                with self._kept_invisible(message):
                    outcome = self._run(spec, batch, replies, message)
            except Interrupted:
                self._queue.set_visibility(message, 0)
                return
            name = spec.batch_id(batch.number)
            if outcome.error is not None and spec.sqs_dead_letter_queue:
                dead_letters = self._queue.find_sibling(spec.sqs_dead_letter_queue["arn"])
                dead_letters.send(name, content | {"error": outcome.error})
            with contextlib.suppress(NoSuchQueue):
                replies.send(name, asdict(outcome))
        self._queue.delete(message)

    def _run(self, spec: Spec, batch: Batch, replies: Sqs, message: Message) -> Outcome:
        spare = spec.attempts + _SPARE_DELIVERIES - int(message["Attributes"]["ApproximateReceiveCount"])
        if spare < 0:
            return Outcome(
                batch.number, "Every worker that took the batch died or stopped before it was done."
            )
        new = Target(self._context, spec, self.threads, self._stopping), replies
        try:
            return self._targets.setdefault(spec.job_id, new)[0].run(batch)
        except ModelLost as error:
            if spare:
                raise Error(f"leaving {spec.batch_id(batch.number)} to another worker: {error}") from None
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
