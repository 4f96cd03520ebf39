"""Takes one job from where the database says it is to its end."""

import itertools
import json
import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from mms.core.errors import Error
from mms.core.units import MIB
from mms.jobs import csv_inputs, inputs, rows, set_aside, sqs
from mms.jobs.context import JobContext
from mms.jobs.database import JobDatabase
from mms.jobs.local_queue import LocalQueue
from mms.jobs.spec import COMPLETION, Batch, Interrupted, Source, Spec, Status
from mms.jobs.sqs_queue import SizeLimit, SqsQueue
from mms.jobs.target import ModelLost, ModelTooLarge, Target
from mms.jobs.waiting import WaitedTooLong, Waiter

T = TypeVar("T")

log = logging.getLogger(__name__)


class Job:
    def __init__(self, context: JobContext, database: JobDatabase, job_id: str) -> None:
        self.stopping = threading.Event()
        self.waiter = Waiter(job_id, context.settings.job_max_wait, self.stopping)
        self._context, self._database, self._id = context, database, job_id
        row = database.job(job_id)
        self._spec, self._source = Spec(**json.loads(row["spec"])), Source(**json.loads(row["source"]))
        self._created = datetime.fromisoformat(self._spec.created_time)
        max_body = int(context.settings.max_body_mb * MIB)
        self._max_bytes = sqs.MAX_BATCH_BYTES if self._spec.sqs_url else max_body
        self._queue: LocalQueue | SqsQueue | None = None

    def run(self) -> None:
        """If it is interrupted by the server's stopping, the job stays as it is for the next start."""
        try:
            self._context.wait_for_server(self.stopping)
            self._raise_if_over()
            if self._database.job(self._id)["status"] == Status.ENQUEUING:
                self._scan_input()
            self._work()
            self._end(*self._final_status())
        except Interrupted:
            pass
        except WaitedTooLong as error:
            self._end(Status.UNEXPECTED_ERROR, error.message)
        except ModelTooLarge as error:
            self._end(Status.WORKER_OOM, error.message)
        except ModelLost as error:
            self._end(Status.WORKER_ERROR, error.message)
        except Error as error:
            self._end(Status.ENQUEUE_FAILED, str(error))
        except Exception as error:
            log.exception("job %s failed", self._id)
            self._end(Status.UNEXPECTED_ERROR, repr(error))
        finally:
            self._close()

    def end_if_late(self) -> None:
        """Any thread may call it, so the timeout also holds for a job that is blocked or has not begun."""
        timeout = self._spec.timeout
        is_late = timeout and (datetime.now(UTC) - self._created).total_seconds() > timeout
        if is_late and not self.stopping.is_set():
            self._end(Status.TIMED_OUT, f"The job did not end within {timeout:g} s.")
            self.stopping.set()

    def _scan_input(self) -> None:
        """Read the input through once, so that a bad line fails the job before any work, and to count it."""
        if self._source.paths:
            self.waiter.call(self._list_files)
        if self._source.kind == "delimited_files":
            files = map(json.loads, self._database.inputs(self._id))
            self._change(replace(self._spec, is_csv=inputs.are_csv(self._source, files)))
        limit = self.waiter.call(SizeLimit, self._spec) if self._spec.sqs_url else None
        counter = itertools.count()
        items = (item for item, _ in zip(self._items(), counter, strict=False))
        batches = 0
        for batch in inputs.batches(items, self._source.batch_size, self._max_bytes):
            batches = batch.number
            if limit:
                limit.check(batch)
        self.waiter.call(self._database.start, self._id, next(counter), batches)

    def _list_files(self) -> None:
        files = inputs.matching_files(self._source, self._context.files)
        self._database.set_files(self._id, self._interruptible(files))

    def _change(self, spec: Spec) -> None:
        if spec != self._spec:
            self.waiter.call(self._database.update, spec)
            self._spec = spec

    def _work(self) -> None:
        if not (self._spec.version or self._spec.sqs_url):  # The model was still loading at the submission.
            Target(self._context, self._spec, 1, self.waiter).wait_until_ready()
            self._change(self._context.on_its_version(self._spec))
        database, spec, waiter = self._database, self._spec, self.waiter
        self._queue = queue = (
            SqsQueue(database, spec, waiter)
            if spec.sqs_url
            else LocalQueue(self._context, database, spec, waiter)
        )
        row = database.job(self._id)
        if row["enqueued"] < row["batches"]:
            batches = inputs.batches(self._items(), self._source.batch_size, self._max_bytes)
            for batch in itertools.islice(batches, row["enqueued"], None):
                self._drain(queue, to=queue.capacity - 1)
                waiter.call(database.enqueue, self._id, batch)
            self._raise_if_over()
            if database.job(self._id)["enqueued"] != row["batches"]:
                raise Error("the input changed while the job ran")
        if not row["is_marked"]:
            self._drain(queue, to=0)
            waiter.call(database.enqueue, self._id, Batch(COMPLETION, "[]"))
        self._drain(queue, to=0)

    def _drain(self, queue: LocalQueue | SqsQueue, to: int) -> None:
        while self._database.backlog(self._id) > to:
            self._raise_if_over()
            queue.advance()

    def _items(self) -> Iterator[str]:
        items = self._database.inputs(self._id)
        bad_line = set_aside.in_place_of_line if self._spec.set_aside else inputs.refuse_line
        if self._source.kind == "delimited_files":
            read = partial(csv_inputs.rows, self._source.header) if self._spec.is_csv else inputs.json_lines
            items = itertools.chain.from_iterable(
                read(path, self._context.files.read(path, self.waiter), self._max_bytes, bad_line)
                for path in map(json.loads, items)
            )
        return self._interruptible(rows.with_ids(self._spec, items, bad_line))

    def _interruptible(self, values: Iterator[T]) -> Iterator[T]:
        for index, value in enumerate(values):
            if not index % 256:
                self._raise_if_over()
            yield value

    def _raise_if_over(self) -> None:
        self.end_if_late()
        if self.stopping.is_set():
            raise Interrupted

    def _final_status(self) -> tuple[Status, str | None]:
        first = next(iter(self._database.failures(self._id, 1)), None)
        if first and first["number"] == COMPLETION:
            return Status.WORKER_ERROR, f"on_job_complete failed: {first['error']}"
        has_failures = first or self._database.job(self._id)["set_aside"]
        return Status.COMPLETED_WITH_FAILURES if has_failures else Status.SUCCEEDED, None

    def _end(self, status: Status, error: str | None) -> None:
        # This comes first, because whoever sees the end may list the folder.
        self._context.files.remove_partial(self._id, self._spec.output)
        self._database.end(self._id, status, error)

    def _close(self) -> None:
        row = self._database.job(self._id)
        if self._queue:
            self._queue.close(has_ended=bool(row["end_time"]))
        if row["end_time"]:
            log.info("job %s: %s %s", self._id, row["status"], row["error"] or "")
            self._context.files.remove_partial(self._id, self._spec.output)
            self._context.release(self._id)
