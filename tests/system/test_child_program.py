import subprocess
import sys

import psutil

from mms.system import child_program
from tests.support.server import is_alive
from tests.support.system import wait_for

PARENT = """
import subprocess, sys
from mms.system import child_program
subprocess.Popen(child_program.command(["sh", "-c", "echo $$; exec sleep 600"]))
sys.stdin.read()
"""


def test_the_program_ends_with_its_parent():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PARENT], **pipes) as parent:
        program = psutil.Process(int(parent.stdout.readline()))
        assert program.ppid() == parent.pid
        parent.kill()
    wait_for(lambda: not is_alive(program), "the program to end")


def test_a_program_that_cannot_be_run_is_named(tmp_path):
    result = subprocess.run(child_program.command([str(tmp_path / "absent")]), capture_output=True, text=True)
    assert result.returncode == 127
    assert "absent cannot be run: No such file" in result.stdout
