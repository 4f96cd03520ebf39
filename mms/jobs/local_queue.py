"""The default queue: threads of the runner take batches straight from the database."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from mms.jobs.database import JobDatabase
from mms.jobs.spec import Spec
from mms.jobs.target import JobContext, Target

_POLL_S = 0.02


class LocalQueue:
    def __init__(self, context: JobContext, database: JobDatabase, spec: Spec) -> None:
        self.capacity = 64 + 2 * spec.workers
        self._database, self._job = database, spec.job_id
        self._closing, self._wants_more = threading.Event(), threading.Event()
        self._target = Target(context, spec, spec.workers, self._closing)
        database.put_back(spec.job_id)  # An earlier runner may have left batches taken.
        self._pool = ThreadPoolExecutor(spec.workers, "job")
        self._workers: list[Future[None]] = [self._pool.submit(self._work) for _ in range(spec.workers)]

    def advance(self) -> None:
        """Blocks briefly. Raises what ends the job."""
        self._wants_more.wait(5 * _POLL_S)
        self._wants_more.clear()
        for worker in self._workers:
            if worker.done():
                worker.result()

    def close(self, has_ended: bool) -> None:
        self._closing.set()
        self._pool.shutdown()

    def _work(self) -> None:
        while not self._closing.is_set():
            if batch := self._database.take_next(self._job):
                self._database.settle(self._job, self._target.run(batch))
                if self._database.backlog(self._job) < self.capacity // 2:
                    self._wants_more.set()
            else:
                self._closing.wait(_POLL_S)
