"""Runs the pages that teach, as a reader would. In expected output, `...` stands for anything."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.packing import write_files
from tests.support.system import MMS, ROOT, wait_for

STEP = re.compile(r"(?:Save (?:it|this) as `(\S+)`:\n\n```\w+|```console)\n(.*?)```", re.DOTALL)


def steps(page):
    """A file's name and text, or None with a command and its expected output."""
    for file, block in STEP.findall((ROOT / "docs" / page).read_text()):
        if file:
            yield file, block, ""
        else:
            yield from ((None, *each.split("\n", 1)) for each in re.split(r"(?m)^\$ ", block)[1:])


def fits(expected, found):
    pattern = ".*".join(re.escape(" ".join(each.split())) for each in expected.split("..."))
    return re.fullmatch(pattern, " ".join(found.split()))


def run(command, expected, folder, server):
    address = f"127.0.0.1:{server.port if server else 0}"
    environment = {"PATH": f"{Path(MMS).parent}:{os.environ['PATH']}", "MMS_SERVER": f"http://{address}"}
    command = command.replace("localhost:8080", address).replace("curl ", "curl -sS ")
    done = subprocess.run(
        command, shell=True, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    print(command, done.stdout, done.stderr, sep="\n")
    return fits(expected, done.stdout + done.stderr) if expected else done.returncode == 0


@pytest.mark.parametrize(("page", "fewest"), [("tutorial.md", 18), ("python-models.md", 10)])
def test_the_commands_give_what_the_page_says(start_server, tmp_path, page, fewest):
    server, found = None, list(steps(page))
    assert len(found) >= fewest
    for file, text, expected in found:
        if file:
            write_files(tmp_path, {file: text})
        elif text.startswith("mms serve"):
            server = start_server(*shlex.split(text)[2:], prefix=("env", "-C", tmp_path))
        elif text in ("mms ls iris", "mms traffic iris"):  # These show what happens in the background.
            wait_for(lambda: run(text, expected, tmp_path, server), text, timeout=30)  # noqa: B023
        else:
            assert run(text, expected, tmp_path, server), text
