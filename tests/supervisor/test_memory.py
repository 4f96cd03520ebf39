import asyncio
import subprocess
import sys

import pytest

from mms.core.units import MIB
from mms.supervisor.resources.memory import MemoryGuard
from mms.supervisor.tasks import until
from mms.system.cgroups import Cgroups
from tests.support.packing import write_files

GROWING = "kept = []\nwhile True: kept.append(b'x' * (int(input()) << 20)); print(flush=True)"


def grow(process, mebibytes):
    process.stdin.write(b"%d\n" % mebibytes)
    process.stdout.readline()


@pytest.mark.parametrize(("is_killed_whole", "victims"), [(1, ["grown"]), (0, [])])
def test_where_the_kernel_would_kill_all_the_instance_that_grew_goes_first(
    tmp_path, is_killed_whole, victims
):
    files = {
        "proc/self/cgroup": "0::/\n",
        "proc/self/mountinfo": "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n",
        "cg/memory.max": str(1000 * MIB),
        "cg/memory.current": "0",
        "cg/memory.oom.group": str(is_killed_whole),
    }
    guard, killed = MemoryGuard(64, Cgroups(write_files(tmp_path, files))), []
    command, pipe = [sys.executable, "-c", GROWING], subprocess.PIPE
    processes = {
        name: subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) for name in ("large", "grown")
    }

    async def run():
        for name, process in processes.items():
            with guard.reserve(0, lambda _, name=name: killed.append(name)) as reservation:
                reservation.pid = process.pid
                grow(process, 100 if name == "large" else 1)
        grow(processes["grown"], 40)
        (tmp_path / "cg/memory.current").write_text(str(990 * MIB))
        guarding = asyncio.create_task(guard.protect_group())
        await until(lambda: bool(killed) or guarding.done(), float("inf"))

    try:
        asyncio.run(asyncio.wait_for(run(), 30))
    finally:
        for process in processes.values():
            process.kill()
            process.communicate()
    assert killed == victims
