"""The default queue: threads of the runner take batches straight from the database."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from mms.jobs.context import JobContext
from mms.jobs.database import JobDatabase
from mms.jobs.spec import Spec
from mms.jobs.target import Target
from mms.jobs.waiting import Waiter

_POLL_S = 0.02


class LocalQueue:
    def __init__(self, context: JobContext, database: JobDatabase, spec: Spec, waiter: Waiter) -> None:
        self.capacity = 64 + 2 * spec.workers
        self._database, self._job, self._waiter = database, spec.job_id, waiter
        self._wants_more = threading.Event()
        self._target = Target(context, spec, spec.workers, waiter)
        waiter.call(database.put_back, spec.job_id)  # An earlier runner may have left batches taken.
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
        self._waiter.stopping.set()
        self._pool.shutdown()

    def _work(self) -> None:
        database, waiter = self._database, self._waiter
        while not waiter.stopping.is_set():
            if batch := waiter.call(database.take_next, self._job):
                waiter.call(database.settle, self._job, self._target.run(batch))
                if database.backlog(self._job) < self.capacity // 2:
                    self._wants_more.set()
            else:
                waiter.stopping.wait(_POLL_S)
