"""A job's state, in the shape of Cortex's report."""

import json
import sqlite3
from typing import Any

from mms.jobs.database import JobDatabase
from mms.jobs.spec import COMPLETION, Spec, Status


def summary(row: sqlite3.Row) -> dict[str, Any]:
    spec = Spec(**json.loads(row["spec"]))
    is_running = row["status"] == Status.RUNNING
    left = row["batches"] - row["succeeded"] - row["given_up"] if is_running else 0
    return spec.describe() | {
        **{key: row[key] for key in ("status", "error", "start_time", "end_time")},
        "total_items": row["items"],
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


def report(database: JobDatabase, job_id: str, limit: int, offset: int) -> dict[str, Any]:
    """The summary, with a page of the batches that were given up."""
    row = database.job(job_id)
    spec = Spec(**json.loads(row["spec"]))
    failed = [
        {
            "batch_id": spec.batch_id(each["number"]),
            "error": each["error"],
            "items": json.loads(each["items"]),
        }
        for each in database.failures(job_id, limit, offset)
        if each["number"] != COMPLETION
    ]
    return {"job_status": summary(row) | {"failed_batches": failed}}
