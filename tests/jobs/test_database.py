import contextlib
import sqlite3

import pytest

from mms.core.errors import Error
from mms.jobs.database import JobDatabase
from mms.jobs.spec import Batch, Outcome, Source, Spec, Status


@pytest.fixture
def database(tmp_path):
    database = JobDatabase(tmp_path / "jobs")
    database.add(Spec("j", "m", "now"), Source("item_list"), ["1"])
    database.enqueue("j", Batch(1, "[1]"))
    return database


def test_only_the_first_outcome_counts(database):
    for outcome in (Outcome(1), Outcome(1), Outcome(1, "late", 3)):
        database.settle("j", outcome)
    row = database.job("j")
    assert (row["succeeded"], row["given_up"], database.failures("j", 9)) == (1, 0, [])


def test_a_stopped_job_stays_stopped(database):
    database.end("j", Status.STOPPED)
    database.start("j", 1, 1)
    database.enqueue("j", Batch(2, "[2]"))
    database.end("j", Status.SUCCEEDED)
    assert (database.job("j")["status"], database.backlog("j"), database.unfinished()) == (
        Status.STOPPED,
        0,
        [],
    )


def test_a_newer_format_is_refused(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "jobs")) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(Error, match="has format 3, and this release reads"):
        JobDatabase(tmp_path / "jobs")
