import argparse
import json
import os
import sys
import time
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mms.cli import output, remote
from mms.cli.arguments import Parser
from mms.cli.exits import Unreachable
from mms.core.errors import Error, Unavailable

_POLL_S = 0.25
_OUTAGE_S = 60.0  # A server that restarts goes on with its jobs.


def run(argv: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse_intermixed_args(argv)
    server = remote.Remote(arguments)
    if arguments.stop:
        print(server.call("DELETE", "/jobs", params={"jobID": arguments.stop})["message"])
        return 0
    if arguments.watch:
        return _watch(server, arguments.watch)
    if not arguments.inputs:
        parser.error("give a MODEL and an INPUT, or --watch or --stop")
    reply = server.call("POST", "/jobs", params={"dryRun": arguments.dry_run}, json=_submission(arguments))
    if arguments.dry_run:
        print(*reply["files"], *(["..."] if reply["truncated"] else []), sep="\n")
        return 0
    print(reply["job_id"], flush=True)
    return 0 if arguments.detach else _watch(server, reply["job_id"])


def _parser() -> Parser:
    parser = Parser("batch", "Run a model over files, as a job on a running server.")
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL")
    add("inputs", nargs="*", metavar="INPUT", help="A JSON-lines or CSV file, a folder, or an s3:// prefix.")
    add("-o", "--output", metavar="DIR_OR_URL", help="Gets one file for each batch.")
    add("--paths", action="store_true", help="The items are the files' paths, and not their lines.")
    add("--format", choices=("jsonl", "csv"), help="Default: csv if every file ends in .csv or .tsv.")
    add("--header", action=argparse.BooleanOptionalAction, help="Default: a first row of names is a header.")
    add("--id-column", metavar="NAME", help="This column goes to the output, and not to the model.")
    add("--set-aside", action="store_true", default=None, help="A row that fails does not fail its batch.")
    add("--include", action="append", metavar="GLOB", help="Only paths that match. Repeatable.")
    add("--exclude", action="append", metavar="GLOB", help="No paths that match. Repeatable.")
    add("--batch-size", type=int, default=32, metavar="N", help="Items in one call. Default: 32.")
    add("--workers", type=int, metavar="N", help="Calls at a time. Default: 1.")
    add("--attempts", type=int, metavar="N", help="Tries before a batch is given up. Default: 3.")
    add("--timeout", type=float, metavar="SECONDS", help="For the whole job.")
    add("--payload", choices=("instances", "list", "csv"), help="The form of a call's body.")
    add("--config", type=json.loads, metavar="JSON", help="Merged over a Cortex predictor's config.")
    add("--sqs-url", metavar="URL", help="Leave the work to `mms worker` on this queue.")
    add("--dry-run", action="store_true", help="Only list the files.")
    add("--detach", action="store_true", help="Print the job's id, and do not wait.")
    add("--watch", metavar="ID", help="Follow a job.")
    add("--stop", metavar="ID", help="Stop a job.")
    remote.add_arguments(parser)
    return parser


def _submission(arguments: argparse.Namespace) -> dict[str, object]:
    source = {
        "paths": [_absolute(each) for each in arguments.inputs],
        "includes": arguments.include,
        "excludes": arguments.exclude,
        "batch_size": arguments.batch_size,
    }
    names = ("model", "workers", "attempts", "timeout", "payload", "config", "sqs_url")
    # An older server refuses these even when they are null.
    source |= {key: value for key in ("format", "header") if (value := getattr(arguments, key)) is not None}
    newer = {key: value for key in ("id_column", "set_aside") if (value := getattr(arguments, key))}
    return (
        {name: getattr(arguments, name) for name in names}
        | newer
        | {
            "file_path_lister" if arguments.paths else "delimited_files": source,
            "output": arguments.output and _absolute(arguments.output),
        }
    )


def _absolute(location: str) -> str:
    return location if "://" in location else os.path.abspath(location)


def _watch(server: remote.Remote, job_id: str) -> int:
    try:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task("", total=None)
            while True:
                job = _report(server, job_id, failures=0)
                metrics, status = job["batch_metrics"], job["status"].removeprefix("status_")
                done = metrics["succeeded"] + metrics["given_up"]
                bar.update(task, description=status, completed=done, total=job["total_batches"])
                if job["end_time"]:
                    break
                time.sleep(_POLL_S)
    except KeyboardInterrupt:
        print(f"The job goes on. Stop it with: mms batch --stop {job_id}", file=sys.stderr)
        raise
    job = _report(server, job_id, failures=10)
    for row in job.get("failed_rows", ()):
        print(f"batch {row['batch_id']}, row {row['index']}: {output.escaped(row['error'])}", file=sys.stderr)
    for failure in job["failed_batches"]:
        print(f"batch {failure['batch_id']}: {failure['error']}", file=sys.stderr)
    summary = f"{status}: {metrics['succeeded']} batches done, {metrics['given_up']} given up"
    summary += f", {job['rows_set_aside']} rows set aside" if job.get("rows_set_aside") else ""
    if status != "succeeded":
        raise Error(f"{summary}. {job['error'] or ''}".strip())
    print(summary, file=sys.stderr)
    return 0


def _report(server: remote.Remote, job_id: str, failures: int) -> Any:
    deadline = time.monotonic() + _OUTAGE_S
    while True:
        try:
            return server.call("GET", "/jobs", params={"jobID": job_id, "limit": failures})["job_status"]
        except (Unreachable, Unavailable):
            if time.monotonic() > deadline:
                raise
        time.sleep(1)
