"""Cleans up after a supervisor that was killed: its process groups, their strays, and its temporary folder.

The kernel's death signal reaches only direct children, not what a handler or an installer started.
Standard input carries `+GROUP` and `-GROUP` lines, and ends when the supervisor does.
"""

import contextlib
import os
import runpy
import shutil
import signal
import sys

if __name__ == "__main__":
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    if os.path.isdir("/proc"):
        kill_tagged = runpy.run_path(os.path.join(os.path.dirname(__file__), "strays.py"))["kill_tagged"]
        pids = (int(each) for each in os.listdir("/proc") if each.isdigit())
        kill_tagged(pids, {int(sys.argv[2]) + group for group in groups})
    shutil.rmtree(sys.argv[1], ignore_errors=True)
