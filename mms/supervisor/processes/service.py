"""A helper process that lives as long as the server, and is replaced when it dies."""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import subprocess
import time
from collections.abc import Sequence

from mms.core.errors import Error
from mms.supervisor.host import Host
from mms.supervisor.policy import restart
from mms.supervisor.processes.children import Child
from mms.supervisor.tasks import background, until
from mms.system import processes

log = logging.getLogger(__name__)

_STOP_TIMEOUT_S = restart.STOP_TIMEOUT_S + 1
_CANNOT_START = (3, 4)  # These exit codes end the server. gunicorn uses them for a failed boot.


class Service:
    """It runs `python -m MODULE SUPERVISOR_PID DESCRIPTOR...`, which must call `helper_process.begin`."""

    def __init__(self, host: Host, title: str, module: str, descriptors: Sequence[int] = ()) -> None:
        self._host, self._title, self._module, self._descriptors = host, title, module, descriptors
        self._child: Child | None = None
        self._ending: set[asyncio.Task[None]] = set()

    async def keep_alive(self) -> None:
        """Start the process, and replace it until cancelled. Raises Error if it cannot start."""
        while True:
            began, self._child = time.monotonic(), self._spawn()
            await self._child.wait()
            ending = processes.describe_exit(self._child.code or 0)
            if self._child.code in _CANNOT_START:
                raise Error(f"{self._title} cannot start: it {ending}")
            log.warning("%s %s; replacing it", self._title, ending)
            await asyncio.sleep(max(0.0, began + 1 - time.monotonic()))
            self._ending.add(task := background(self._end_group(self._child)))
            task.add_done_callback(self._ending.discard)

    async def stop(self) -> None:
        """Send SIGTERM, and give it time to finish what it has accepted."""
        self._host.stop_by = self._host.stop_by or time.monotonic() + _STOP_TIMEOUT_S
        if self._child:
            self._child.signal(signal.SIGTERM)
            await asyncio.wait([background(self._end_group(self._child)), *self._ending])

    async def _end_group(self, child: Child) -> None:
        """gunicorn's workers outlive a dead master for as long as they have requests."""
        deadline = self._host.stop_by or time.monotonic() + _STOP_TIMEOUT_S
        await until(lambda: not child.signal_group(0), deadline)
        await self._host.children.kill(child)

    def _spawn(self) -> Child:
        command = processes.python_command(self._module, os.getpid(), *self._descriptors)
        child = self._host.children.spawn(command, pass_fds=self._descriptors, stdin=subprocess.PIPE)
        assert child.handle and child.handle.stdin
        with contextlib.suppress(BrokenPipeError), child.handle.stdin as pipe:
            pickle.dump((self._host.settings, self._host.paths), pipe)
        return child
