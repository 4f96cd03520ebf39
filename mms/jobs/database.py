"""The SQLite file that says what each job has yet to do. Every change is one transaction."""

import contextlib
import itertools
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mms.core.errors import Error, NotFound
from mms.jobs.spec import COMPLETION, Batch, Outcome, Source, Spec, Status, now

FORMAT = 2
_PAGE = 1000
_FIRST = """
BEGIN;
CREATE TABLE jobs (
    id TEXT UNIQUE, spec TEXT, source TEXT, status TEXT, error TEXT, start_time TEXT, end_time TEXT,
    items INTEGER, batches INTEGER, enqueued INTEGER DEFAULT 0, is_marked INTEGER DEFAULT 0,
    succeeded INTEGER DEFAULT 0, given_up INTEGER DEFAULT 0, failed_attempts INTEGER DEFAULT 0,
    seconds REAL DEFAULT 0
);
CREATE TABLE inputs (job TEXT, key TEXT, value TEXT, PRIMARY KEY (job, key)) WITHOUT ROWID;
CREATE TABLE queue (job TEXT, number INTEGER, is_taken INTEGER, items TEXT, PRIMARY KEY (job, number));
CREATE TABLE failures (job TEXT, number INTEGER, error TEXT, items TEXT, PRIMARY KEY (job, number));
PRAGMA user_version = 1;
COMMIT;
"""
_SECOND = """
BEGIN;
ALTER TABLE jobs ADD COLUMN set_aside INTEGER DEFAULT 0;
CREATE TABLE set_aside (
    job TEXT, number INTEGER, place INTEGER, error TEXT, item TEXT, PRIMARY KEY (job, number, place)
);
PRAGMA user_version = 2;
COMMIT;
"""
_MIGRATIONS = (_FIRST, _SECOND)  # Each leads from the format that is its index to the next.


class JobDatabase:
    """The threads of one process may share it. A change to a job that has ended does nothing.

    On a full disk, a change raises Error with status 507 and can be made again.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        self._unwritten_ends: dict[str, dict[str, str | None]] = {}
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            if (found := self._db.execute("PRAGMA user_version").fetchone()[0]) not in range(FORMAT + 1):
                raise Error(f"{path} has format {found}, and this release reads {FORMAT}")
            # A power cut can then lose the last commits, which only repeats their batches.
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            for script in _MIGRATIONS[found:]:
                self._db.executescript(script)
        except sqlite3.Error as error:
            raise self._as_full(error) or Error(
                f"{path} cannot be read ({error}); mend or remove it"
            ) from None
        self._db.row_factory = sqlite3.Row

    def add(self, spec: Spec, source: Source, items: Iterable[str]) -> None:
        with self._transaction() as db:
            row = (spec.job_id, json.dumps(asdict(spec)), json.dumps(asdict(source)), Status.ENQUEUING)
            db.execute("INSERT INTO jobs (id, spec, source, status) VALUES (?, ?, ?, ?)", row)
            rows = ((spec.job_id, f"{index:09}", item) for index, item in enumerate(items))
            db.executemany("INSERT INTO inputs VALUES (?, ?, ?)", rows)

    def update(self, spec: Spec) -> None:
        self._run("UPDATE jobs SET spec = ? WHERE id = ?", json.dumps(asdict(spec)), spec.job_id)

    def job(self, job: str) -> dict[str, Any]:
        if not (rows := self._jobs("WHERE id = ?", job)):
            raise NotFound(f"There is no job {job!r:.80}.")
        return rows[0]

    def jobs(self, limit: int, offset: int) -> list[dict[str, Any]]:
        return self._jobs("ORDER BY rowid DESC LIMIT ? OFFSET ?", limit, offset)

    def unfinished(self) -> list[str]:
        return [row["id"] for row in self._run("SELECT id FROM jobs WHERE end_time IS NULL ORDER BY rowid")]

    def set_files(self, job: str, files: Iterable[str]) -> None:
        """The listing is kept so that a restart cuts the same batches, whatever has been added since."""
        self._run("DELETE FROM inputs WHERE job = ?", job)
        rows = ((job, _key(file), json.dumps(file)) for file in files)
        while page := list(itertools.islice(rows, _PAGE)):
            with self._transaction() as db:
                if self._is_open(job):
                    db.executemany("INSERT OR IGNORE INTO inputs VALUES (?, ?, ?)", page)

    def inputs(self, job: str) -> Iterator[str]:
        """The submitted items, or the files' paths in order, each as JSON."""
        query, last = "SELECT key, value FROM inputs WHERE job = ? AND key > ? ORDER BY key LIMIT ?", ""
        while rows := self._run(query, job, last, _PAGE):
            yield from (row["value"] for row in rows)
            last = rows[-1]["key"]

    def start(self, job: str, items: int, batches: int) -> None:
        changes = "status = ?, items = ?, batches = ?, start_time = ?"
        query = f"UPDATE jobs SET {changes} WHERE id = ? AND end_time IS NULL"
        self._run(query, Status.RUNNING, items, batches, now(), job)

    def enqueue(self, job: str, batch: Batch) -> None:
        """The count moves with the row, so enqueuing goes on from the right place after a kill."""
        with self._transaction() as db:
            if self._is_open(job):
                db.execute("INSERT INTO queue VALUES (?, ?, 0, ?)", (job, batch.number, batch.items))
                change = "is_marked = 1" if batch.number == COMPLETION else "enqueued = enqueued + 1"
                db.execute(f"UPDATE jobs SET {change} WHERE id = ?", (job,))

    def backlog(self, job: str) -> int:
        return int(self._run("SELECT count(*) FROM queue WHERE job = ?", job)[0][0])

    def peek(self, job: str) -> Batch | None:
        query = "SELECT number, items FROM queue WHERE job = ? AND NOT is_taken ORDER BY number LIMIT 1"
        return next((Batch(*row) for row in self._run(query, job)), None)

    def take(self, job: str, number: int) -> None:
        self._run("UPDATE queue SET is_taken = 1 WHERE job = ? AND number = ?", job, number)

    def take_next(self, job: str) -> Batch | None:
        with self._lock:
            if batch := self.peek(job):
                self.take(job, batch.number)
            return batch

    def taken(self, job: str) -> list[int]:
        return [row[0] for row in self._run("SELECT number FROM queue WHERE job = ? AND is_taken", job)]

    def put_back(self, job: str) -> None:
        self._run("UPDATE queue SET is_taken = 0 WHERE job = ?", job)

    def settle(self, job: str, outcome: Outcome) -> None:
        """Only a batch's first outcome counts."""
        key, failed = (job, outcome.number), outcome.error is not None
        with self._transaction() as db:
            if failed:
                row = "job, number, ?, items FROM queue WHERE job = ? AND number = ?"
                db.execute(f"INSERT INTO failures SELECT {row}", (outcome.error, *key))
            query = "SELECT items FROM queue WHERE job = ? AND number = ?"
            if outcome.set_aside and (queued := db.execute(query, key).fetchone()):
                items = json.loads(queued[0])
                rows = [(*key, place, error, json.dumps(items[place])) for place, error in outcome.set_aside]
                db.executemany("INSERT INTO set_aside VALUES (?, ?, ?, ?, ?)", rows)
                db.execute("UPDATE jobs SET set_aside = set_aside + ? WHERE id = ?", (len(rows), job))
            was_open = db.execute("DELETE FROM queue WHERE job = ? AND number = ?", key).rowcount
            if was_open and outcome.number != COMPLETION:
                db.execute(
                    "UPDATE jobs SET succeeded = succeeded + ?, given_up = given_up + ?,"
                    " failed_attempts = failed_attempts + ?, seconds = seconds + ? WHERE id = ?",
                    (not failed, failed, outcome.failed_attempts, outcome.seconds, job),
                )

    def failures(self, job: str, limit: int, offset: int = 0) -> list[sqlite3.Row]:
        query = "SELECT * FROM failures WHERE job = ? ORDER BY number LIMIT ? OFFSET ?"
        return self._run(query, job, limit, offset)

    def set_aside(self, job: str, limit: int, offset: int) -> list[sqlite3.Row]:
        query = "SELECT * FROM set_aside WHERE job = ? ORDER BY number, place LIMIT ? OFFSET ?"
        return self._run(query, job, limit, offset)

    def end(self, job: str, status: Status, error: str | None = None) -> None:
        """This works on a full disk too. The end is then held in memory, for `write_ends`."""
        with self._lock:
            if self._is_open(job):
                self._unwritten_ends[job] = {"status": status, "error": error, "end_time": now()}
                self.write_ends()

    def write_ends(self) -> bool:
        """Return whether any were written."""
        if not self._unwritten_ends:
            return False
        query = "UPDATE jobs SET status = :status, error = :error, end_time = :end_time WHERE id = :id"
        with self._lock, contextlib.suppress(Error):
            with self._transaction() as db:
                for job, end in self._unwritten_ends.items():
                    db.execute(query, end | {"id": job})
                    db.execute("DELETE FROM queue WHERE job = ?", (job,))
                    db.execute("DELETE FROM inputs WHERE job = ?", (job,))
            self._unwritten_ends.clear()
            return True
        return False

    def _jobs(self, selection: str, *parameters: object) -> list[dict[str, Any]]:
        with self._lock:
            rows = self._run(f"SELECT * FROM jobs {selection}", *parameters)
            return [dict(row) | self._unwritten_ends.get(row["id"], {}) for row in rows]

    def _is_open(self, job: str) -> bool:
        written = self._db.execute("SELECT end_time FROM jobs WHERE id = ?", (job,)).fetchone()[0]
        return not written and job not in self._unwritten_ends

    def _as_full(self, error: sqlite3.Error) -> Error | None:
        """SQLite reports a quota, and a full disk under its index of the log, as errors of I/O."""
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            return Error(f"cannot write {self._path}: {error}", 507)
        return None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db:
                yield self._db
        except sqlite3.Error as error:
            raise self._as_full(error) or error from None

    def _run(self, query: str, *parameters: Any) -> list[sqlite3.Row]:
        with self._transaction() as db:
            return db.execute(query, parameters).fetchall()


def _key(path: str) -> str | bytes:
    """SQLite's text cannot hold a name that is not UTF-8. As bytes, it sorts after all others."""
    try:
        return path.encode().decode()
    except UnicodeEncodeError:
        return os.fsencode(path)
