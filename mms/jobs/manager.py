"""The runner's commands, and the jobs that it has under way."""

import dataclasses
import itertools
import json
import logging
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mms.core.errors import BadRequest, Error
from mms.ipc.paths import Paths
from mms.jobs import inputs
from mms.jobs.context import JobContext
from mms.jobs.database import JobDatabase
from mms.jobs.job import Job
from mms.jobs.spec import COMPLETION, Source, Spec, Status, now
from mms.jobs.sqs import Sqs
from mms.jobs.sqs_queue import SizeLimit
from mms.settings.server import Settings
from mms.sources import aws

log = logging.getLogger(__name__)

_MAX_RUNNING_JOBS = 8
_DRY_RUN_FILES = 1000


class JobManager:
    """The front end calls `submit`, `list_jobs`, `report` and `stop`, which answer as Cortex does."""

    def __init__(self, settings: Settings, paths: Paths) -> None:
        self._database, self._context = JobDatabase(paths.jobs), JobContext(settings, paths)
        self._marker = paths.unfinished_jobs
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(_MAX_RUNNING_JOBS, "jobs")

    def resume(self) -> None:
        unfinished = self._database.unfinished()
        for model in self._context.job_client.state().models.values():
            if model.version not in unfinished:  # An earlier runner died before it could release the model.
                self._context.release(str(model.version))
        with self._lock:
            for job_id in unfinished:
                self._begin(job_id)
            self._unmark_if_idle()

    def tick(self) -> None:
        """Call it about once a second."""
        for job in self._jobs.copy().values():
            job.end_if_late()
        if self._database.write_ends():
            with self._lock:
                self._unmark_if_idle()

    def close(self) -> None:
        """Blocks until the running batches are done."""
        with self._lock:
            for job in self._jobs.values():
                job.stopping.set()
        self._pool.shutdown(cancel_futures=True)
        self._database.write_ends()

    def submit(self, job: dict[str, Any], source: dict[str, Any], items: list[Any], dry_run: bool) -> object:
        files, origin = self._context.files, Source(**source)
        origin = dataclasses.replace(origin, paths=[files.check(each) for each in origin.paths])
        job |= {"output": job["output"] and files.check(job["output"])}
        spec = Spec(secrets.token_hex(8), created_time=now(), **job)
        if spec.sqs_url:  # Only the workers need to have the model.
            _check_queues(spec)
        else:
            self._context.check(spec)
            spec = self._context.on_its_version(spec)
        if dry_run:
            found = inputs.matching_files(origin, files) if origin.paths else ()
            listed = list(itertools.islice(found, _DRY_RUN_FILES + 1))
            return {"files": sorted(listed[:_DRY_RUN_FILES]), "truncated": len(listed) > _DRY_RUN_FILES}
        if spec.output:
            files.make_folder(spec.output)
        with self._lock:
            with aws.failing_as(f"write {self._marker}"):
                self._marker.touch()
            self._database.add(spec, origin, map(json.dumps, items))
            self._begin(spec.job_id)
        return spec.describe()

    def list_jobs(self, limit: int, offset: int) -> object:
        return {"jobs": [self._summary(row) for row in self._database.jobs(limit, offset)]}

    def report(self, job_id: str, limit: int, offset: int) -> object:
        """The summary, with a page of the batches that were given up."""
        row = self._database.job(job_id)
        spec = Spec(**json.loads(row["spec"]))
        failed = [
            {"batch_id": spec.batch_id(number), "error": error, "items": json.loads(items)}
            for _, number, error, items in self._database.failures(job_id, limit, offset)
            if number != COMPLETION
        ]
        rows = [
            {"batch_id": spec.batch_id(number), "index": place, "error": error, "item": json.loads(item)}
            for _, number, place, error, item in self._database.set_aside(job_id, limit, offset)
        ]
        return {"job_status": self._summary(row) | {"failed_batches": failed, "failed_rows": rows}}

    def stop(self, job_id: str) -> object:
        if self._database.job(job_id)["end_time"]:
            return {"message": f"job {job_id} has already ended"}
        self._database.end(job_id, Status.STOPPED)
        if job := self._jobs.get(job_id):
            job.stopping.set()
        return {"message": f"stopped job {job_id}"}

    def _summary(self, row: dict[str, Any]) -> dict[str, Any]:
        job = None if row["end_time"] else self._jobs.get(row["id"])
        cause = job and job.waiter.cause
        return _summary(row) | ({"waiting_for": cause} if cause else {})

    def _begin(self, job_id: str) -> None:
        self._jobs[job_id] = Job(self._context, self._database, job_id)
        self._pool.submit(self._run, job_id)

    def _run(self, job_id: str) -> None:
        try:
            self._jobs[job_id].run()
        except Exception as error:
            log.error("job %s was not closed: %s", job_id, error)
        with self._lock:
            del self._jobs[job_id]
            self._unmark_if_idle()

    def _unmark_if_idle(self) -> None:
        if not self._database.unfinished():
            self._marker.unlink(missing_ok=True)


def _summary(row: dict[str, Any]) -> dict[str, Any]:
    spec = Spec(**json.loads(row["spec"]))
    is_running = row["status"] == Status.RUNNING
    left = row["batches"] - row["succeeded"] - row["given_up"] if is_running else 0
    return spec.describe() | {
        **{key: row[key] for key in ("status", "error", "start_time", "end_time")},
        "total_items": row["items"],
        "rows_set_aside": row["set_aside"],
        "total_batches": row["batches"],
        "batches_in_queue": left,
        "batch_metrics": {
            "succeeded": row["succeeded"],
            "failed": row["failed_attempts"],
            "given_up": row["given_up"],
            "avg_time_per_batch": row["seconds"] / row["succeeded"] if row["succeeded"] else None,
        },
        "worker_counts": None if spec.sqs_url else {"running": spec.workers if is_running else 0},
    }


def _check_queues(spec: Spec) -> None:
    assert spec.sqs_url
    try:
        SizeLimit(spec)
        if spec.sqs_dead_letter_queue:
            Sqs(spec.sqs_url).find_sibling(spec.sqs_dead_letter_queue["arn"])
    except Error as error:
        raise BadRequest(str(error)) from None
