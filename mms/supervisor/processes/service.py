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
from mms.supervisor.models.model import STOP_PATIENCE_S
from mms.supervisor.processes.children import Child
from mms.supervisor.tasks import background, until
from mms.system import processes

log = logging.getLogger(__name__)

_PATIENCE_S = STOP_PATIENCE_S + 1
CANNOT_START = (3, 4)  # exit codes that end the server; gunicorn uses them for a failed boot


class Service:
    """Runs `python -m MODULE SUPERVISOR_PID DESCRIPTOR...`, which must call `helper_process.begin`."""

    def __init__(self, host: Host, title: str, module: str, descriptors: Sequence[int] = ()) -> None:
        self._host, self._title, self._module, self._descriptors = host, title, module, descriptors
        self._child = self._spawn()
        self._retiring: set[asyncio.Task[None]] = set()

    async def keep_alive(self) -> None:
        """Runs until cancelled, unless the process cannot start."""
        while True:
            began = time.monotonic()
            await self._child.wait()
            ending = processes.describe_exit(self._child.code or 0)
            if self._child.code in CANNOT_START:
                raise Error(f"{self._title} cannot start: it {ending}")
            log.warning("%s %s; replacing it", self._title, ending)
            await asyncio.sleep(max(0.0, began + 1 - time.monotonic()))
            self._retire(self._child)
            self._child = self._spawn()

    async def stop(self) -> None:
        """Send SIGTERM, and give it time to finish what it has accepted."""
        self._host.stop_by = self._host.stop_by or time.monotonic() + _PATIENCE_S
        self._child.signal(signal.SIGTERM)
        self._retire(self._child)
        await asyncio.wait(self._retiring)

    def _retire(self, child: Child) -> None:
        async def finish() -> None:
            # gunicorn's workers outlive a dead master for as long as they have requests.
            await until(
                lambda: not child.signal_group(0), self._host.stop_by or time.monotonic() + _PATIENCE_S
            )
            await self._host.children.kill(child)

        self._retiring.add(task := background(finish()))
        task.add_done_callback(self._retiring.discard)

    def _spawn(self) -> Child:
        command = processes.python_command(self._module, os.getpid(), *self._descriptors)
        child = self._host.children.spawn(command, pass_fds=self._descriptors, stdin=subprocess.PIPE)
        assert child.handle and child.handle.stdin
        with contextlib.suppress(BrokenPipeError), child.handle.stdin as pipe:
            pickle.dump((self._host.settings, self._host.paths), pipe)
        return child
