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

_DEFAULT_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",  # OpenBLAS starts its threads on import, and a template must have none.
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "GRPC_VERBOSITY": "ERROR",
}


@dataclass
class _Template:
    child: Child
    socket: socket.socket
    output: Output
    greeting: asyncio.Task[bytes]  # The template sends a byte once it can fork.


@dataclass
class Launched:
    """A process that waits for its spec."""

    child: Child
    socket: socket.socket
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def assign(self, spec: InstanceSpec) -> Header | None:
        """Its report on the load, or None if it died first."""
        streams.send(self.writer, {}, pickle.dumps(spec))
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


class Launcher:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._templates: dict[str, _Template] = {}
        self._closed = False

    async def warm(self, kind: str) -> _Template:
        """Start the template if need be, and wait until it can fork."""
        for _ in range(2):
            template = self._templates.get(kind) or self._start_template(kind)
            if await asyncio.shield(template.greeting):
                return template
            await template.child.wait()
            await asyncio.sleep(0.05)
        raise Error(f"the {kind} runtime cannot start: {template.output.tail()}")

    async def launch(
        self, source: str | Launched | None, environment: dict[str, str], output: Output
    ) -> Launched:
        """`source` is a kind of template, a model's own parent process, or None for a new interpreter."""
        for _ in range(3):  # A template can die with the request still in its socket.
            with contextlib.suppress(ConnectionError, ProcessLookupError):
                if not isinstance(source, str):
                    return await self._launch_from(source, environment, output)
                # Only Linux hands a template's child to the supervisor.
                template = await self.warm(source) if processes.IS_LINUX else None
                return await self._launch_from(template, environment, output)
            await asyncio.sleep(0.05)
        raise Error(f"no process could be started for the model. {output.tail()}")

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(self._children.kill(each.child) for each in self._templates.values()))

    async def _launch_from(
        self, parent: _Template | Launched | None, environment: dict[str, str], output: Output
    ) -> Launched:
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            try:
                if parent:
                    await _ask_to_fork(parent, [theirs.fileno(), output.write_end])
                    theirs.close()
                    child = self._children.adopt((await streams.receive(reader))["pid"])
                else:
                    child = self._spawn("mms.instance.main", [], theirs, environment, output)
            except BaseException:
                writer.close()  # A process that was forked meanwhile exits on this.
                raise
        return Launched(child, ours, reader, writer)

    def _spawn(
        self,
        module: str,
        arguments: list[str],
        control: socket.socket,
        environment: dict[str, str],
        output: Output,
    ) -> Child:
        return self._children.spawn(
            processes.python_command(module, *arguments, os.getpid(), control.fileno()),
            pass_fds=[control.fileno()],
            stdout=output.write_end,
            stderr=output.write_end,
            env={**_DEFAULT_ENVIRONMENT, **os.environ, "PYTHONUNBUFFERED": "1", **environment},
        )

    def _start_template(self, kind: str) -> _Template:
        output = Output(lambda line: log.info("%s template: %s", kind, line))
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            child = self._spawn("mms.instance.template", [kind], theirs, {}, output)
        output.release()
        greeting = background(asyncio.get_running_loop().sock_recv(ours, 1))
        self._templates[kind] = template = _Template(child, ours, output, greeting)
        background(self._replace_when_dead(kind, template))
        return template

    async def _replace_when_dead(self, kind: str, template: _Template) -> None:
        await template.child.wait()
        del self._templates[kind]
        await self._children.kill(template.child)
        was_warm = await template.greeting
        template.socket.close()
        template.output.close()
        if was_warm and not self._closed:
            ending = processes.describe_exit(template.child.code or 0)
            log.warning("the %s template %s; replacing it", kind, ending)
            with contextlib.suppress(Error):  # The next load reports it.
                await self.warm(kind)


async def _ask_to_fork(parent: _Template | Launched, descriptors: list[int]) -> None:
    while parent.child.code is None:
        try:
            socket.send_fds(parent.socket, [b"f"], descriptors)
            return
        except BlockingIOError:
            await asyncio.sleep(0.01)
    raise ProcessLookupError
