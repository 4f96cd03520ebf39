"""Gets a process for an instance: forked from a warm template, or a new interpreter."""

import asyncio
import contextlib
import logging
import os
import pickle
import socket
from dataclasses import dataclass

from mms.core.errors import Error
from mms.ipc.frames import Header
from mms.ipc.plan import InstanceSpec
from mms.supervisor.processes import streams
from mms.supervisor.processes.children import Child, Children
from mms.supervisor.processes.output import Output
from mms.supervisor.tasks import background
from mms.system import processes

log = logging.getLogger(__name__)


@dataclass
class Process:
    """An instance's process, waiting for its assignment."""

    child: Child
    socket: socket.socket
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def assign(self, assignment: InstanceSpec) -> Header | None:
        """Its report on the load, or None if it died first."""
        streams.send(self.writer, {}, pickle.dumps(assignment))
        # Its own children may hold the socket open, so its exit is watched as well.
        report = asyncio.ensure_future(streams.receive(self.reader))
        exited = asyncio.ensure_future(self.child.wait())
        try:
            await asyncio.wait([report, exited], return_when=asyncio.FIRST_COMPLETED)
            if report.done() and not report.exception():
                return report.result()
            await self.child.wait(2)
            return None
        finally:
            report.cancel()
            exited.cancel()


def child_environment() -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": "1", "TF_CPP_MIN_LOG_LEVEL": "2", "GRPC_VERBOSITY": "ERROR"}
    # OpenBLAS starts its threads on import, and a template must have none.
    defaults["OPENBLAS_NUM_THREADS"] = "1"
    return {**defaults, **os.environ, "PYTHONUNBUFFERED": "1"}


class _Template:
    def __init__(self, kind: str, children: Children) -> None:
        self.output = Output(lambda line: log.info("%s template: %s", kind, line))
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        command = processes.python_command("mms.instance.template", kind, os.getpid(), theirs.fileno())
        with theirs:
            self.child = children.spawn(
                command,
                pass_fds=[theirs.fileno()],
                stdout=self.output.write_end,
                stderr=self.output.write_end,
                env=child_environment(),
            )
        self.output.release()
        self.warm = background(self._hear_from())

    async def _hear_from(self) -> bool:
        return bool(await asyncio.get_running_loop().sock_recv(self.socket, 1))


class Launcher:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._templates: dict[str, _Template] = {}
        self._closed = False

    async def warm(self, kind: str) -> _Template:
        """Start the template if need be, and wait until it can fork."""
        for _ in range(2):
            if kind not in self._templates:
                self._templates[kind] = _Template(kind, self._children)
                background(self._replace_when_dead(kind))
            template = self._templates[kind]
            if await asyncio.shield(template.warm):
                return template
            await template.child.wait()
            await asyncio.sleep(0.05)
        raise Error(f"the {kind} runtime cannot start: {template.output.tail()}")

    async def launch(
        self, source: str | Process | None, environment: dict[str, str], output: Output
    ) -> Process:
        """`source` is a kind of template, a model's own parent process, or None for a new interpreter."""
        for _ in range(3):  # a template can die with our request in its socket
            with contextlib.suppress(ConnectionError, ProcessLookupError):
                return await self._launch_once(source, environment, output)
            await asyncio.sleep(0.05)
        raise Error(f"no process could be started for the model. {output.tail()}")

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(self._children.kill(each.child) for each in self._templates.values()))

    async def _launch_once(
        self, source: str | Process | None, environment: dict[str, str], output: Output
    ) -> Process:
        template: _Template | Process | None = source if isinstance(source, Process) else None
        if (
            isinstance(source, str) and processes.IS_LINUX
        ):  # only Linux hands a template's child to the supervisor
            template = await self.warm(source)
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            try:
                if not template:
                    return Process(self._spawn(theirs.fileno(), environment, output), ours, reader, writer)
                await self._ask_to_fork(template, [theirs.fileno(), output.write_end])
                theirs.close()
                return Process(
                    self._children.adopt((await streams.receive(reader))["pid"]), ours, reader, writer
                )
            except BaseException:
                writer.close()  # a process that was forked meanwhile exits on this
                raise

    def _spawn(self, control: int, environment: dict[str, str], output: Output) -> Child:
        return self._children.spawn(
            processes.python_command("mms.instance.main", os.getpid(), control),
            pass_fds=[control],
            stdout=output.write_end,
            stderr=output.write_end,
            env=child_environment() | environment,
        )

    @staticmethod
    async def _ask_to_fork(template: _Template | Process, descriptors: list[int]) -> None:
        while template.child.code is None:
            try:
                socket.send_fds(template.socket, [b"f"], descriptors)
                return
            except BlockingIOError:
                await asyncio.sleep(0.01)
        raise ProcessLookupError

    async def _replace_when_dead(self, kind: str) -> None:
        template = self._templates[kind]
        await template.child.wait()
        del self._templates[kind]
        await self._children.kill(template.child)
        was_warm = await template.warm
        template.socket.close()
        template.output.close()
        if was_warm and not self._closed:
            log.warning(
                "the %s template %s; replacing it", kind, processes.describe_exit(template.child.code or 0)
            )
            with contextlib.suppress(Error):  # the next load reports it
                await self.warm(kind)
