"""Starts child processes and is their only reaper: a second `waitpid` would steal exit codes."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from mms.supervisor.processes import janitor, strays
from mms.supervisor.processes.output import Output
from mms.system import processes, usage

log = logging.getLogger(__name__)


class Child:
    """The leader of a process group."""

    def __init__(self, pid: int, handle: "subprocess.Popen[bytes] | None" = None) -> None:
        self.pid = pid
        self.handle = handle
        self.code: int | None = None
        self.exited = asyncio.Event()

    def signal(self, number: int) -> None:
        if self.code is None:
            os.kill(self.pid, number)

    async def wait(self, timeout: float | None = None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.exited.wait()
        return self.exited.is_set()

    def signal_group(self, number: int) -> bool:
        """Return False once no member is left."""
        try:
            os.killpg(self.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True


class Children:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._by_pid: dict[int, Child] = {}
        self._groups: set[int] = set()
        self._tag_base = strays.new_base()

    def start(self) -> None:
        """Begin to reap. Call this before the first `spawn`."""
        processes.become_subreaper()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)
        self._start_janitor()

    def spawn(self, command: Sequence[str], **options: Any) -> Child:
        """Call on the loop's thread, because the death signal follows the spawning thread."""
        options.setdefault("stdin", subprocess.DEVNULL)
        # Its own session keeps Ctrl-C from reaching a child before the supervisor has drained it.
        handle = subprocess.Popen(command, start_new_session=True, **options)
        return self._track(Child(handle.pid, handle))

    async def run(self, command: Sequence[str], **options: Any) -> tuple[int, str]:
        """Run a command to its end, for its exit code and last output. Cancelling kills it."""
        output = Output(log.debug)
        try:
            child = self.spawn(command, stdout=output.write_end, stderr=output.write_end, **options)
            try:
                await child.wait()
            finally:
                await self.kill(child)
        finally:
            output.close()
        return child.code or 0, output.tail()

    def adopt(self, pid: int) -> Child:
        """Take over a group leader that a template forked. Raises ProcessLookupError if it is gone."""
        os.kill(pid, 0)
        return self._track(Child(pid))

    def tag(self, child: Child) -> None:
        """Make `kill` also end whatever the child starts from now on in another group or session."""
        strays.tag(child.pid, self._tag_base + child.pid)

    async def kill(self, child: Child) -> None:
        """Kill the whole group, and return once all of it is reaped. Every child ends here."""
        while child.pid in self._groups and child.signal_group(signal.SIGKILL):
            await asyncio.sleep(0.002)
        await child.wait()
        # Its strays are orphans now, and so are this process's children.
        while child.pid in self._groups and strays.kill_tagged(self._orphans(), [self._tag_base + child.pid]):
            await asyncio.sleep(0.002)
        self._groups.discard(child.pid)
        self._tell_janitor(f"-{child.pid}\n")

    def close(self) -> None:
        """Kill what is left, including processes that left their group and were handed to this one."""
        asyncio.get_running_loop().remove_signal_handler(signal.SIGCHLD)
        while left := psutil.Process().children():
            for stray in left:
                with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
                    stray.kill()
                    os.waitpid(stray.pid, 0)

    def _orphans(self) -> list[int]:
        return [each for each in usage.children(os.getpid()) if each not in self._by_pid]

    def _track(self, child: Child) -> Child:
        self._by_pid[child.pid] = child
        self._groups.add(child.pid)
        self._tell_janitor(f"+{child.pid}\n")
        return child

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (result := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = result[0], os.waitstatus_to_exitcode(result[1])
                if pid == self._janitor.pid:
                    self._janitor.returncode = code
                    self._start_janitor()
                elif child := self._by_pid.pop(pid, None):
                    child.code = code
                    if child.handle:
                        child.handle.returncode = code
                    child.exited.set()

    def _start_janitor(self) -> None:
        command = [sys.executable, "-I", "-S", janitor.__file__, str(self._run_dir), str(self._tag_base)]
        self._janitor = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        self._tell_janitor("".join(f"+{group}\n" for group in self._groups))

    def _tell_janitor(self, lines: str) -> None:
        assert self._janitor.stdin
        with contextlib.suppress(BrokenPipeError):  # Its replacement is told everything.
            self._janitor.stdin.write(lines.encode())
