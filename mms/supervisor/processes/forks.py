"""The supervisor's end of a process that waits for orders: a template, or an instance."""

import asyncio
import os
import pickle
import socket
from dataclasses import dataclass

from mms.ipc.frames import Header
from mms.ipc.templates import FORK
from mms.supervisor.processes import streams
from mms.supervisor.processes.children import Child, Children
from mms.supervisor.processes.output import Output
from mms.system import processes

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_DEFAULT_ENVIRONMENT = ONE_THREAD | {
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "GRPC_VERBOSITY": "ERROR",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


@dataclass
class Launched:
    child: Child
    socket: socket.socket
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def assign(self, spec: object) -> Header | None:
        """Its report once it has done what `spec` says, or None if it died first."""
        streams.send(self.writer, {}, pickle.dumps(spec))
        return await self.report()

    async def report(self) -> Header | None:
        # Its own children may hold the socket open, so its exit is watched as well.
        report = asyncio.ensure_future(streams.receive(self.reader))
        exited = asyncio.ensure_future(self.child.wait())
        try:
            await asyncio.wait([report, exited], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([report], timeout=0.05)  # It may have reported just before its exit.
            if report.done() and not report.exception():
                return report.result()
            await self.child.wait(2)
            return None
        finally:
            report.cancel()
            exited.cancel()


async def spawn(children: Children, module: str, environment: dict[str, str], output: Output) -> Launched:
    """Run a module in a new interpreter."""
    ours, theirs = socket.socketpair()
    with theirs:
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        try:
            child = children.spawn(
                processes.python_command(module, os.getpid(), theirs.fileno()),
                pass_fds=[theirs.fileno()],
                stdout=output.write_end,
                stderr=output.write_end,
                env={**_DEFAULT_ENVIRONMENT, **os.environ, "PYTHONUNBUFFERED": "1", **environment},
            )
        except BaseException:
            writer.close()
            raise
    return Launched(child, ours, reader, writer)


async def fork(children: Children, parent: Launched, output: Output) -> Launched:
    """Raises ConnectionError or ProcessLookupError if the parent or the fork has died."""
    ours, theirs = socket.socketpair()
    with theirs:
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        try:
            await _send_descriptors(parent, [theirs.fileno(), output.write_end])
            theirs.close()
            child = children.adopt((await streams.receive(reader))["pid"])
        except BaseException:
            writer.close()  # A process that was forked meanwhile exits on this.
            raise
    return Launched(child, ours, reader, writer)


async def _send_descriptors(parent: Launched, descriptors: list[int]) -> None:
    while parent.child.code is None and not parent.writer.is_closing():
        try:
            socket.send_fds(parent.socket, [FORK], descriptors)
            return
        except BlockingIOError:
            await asyncio.sleep(0.01)
    raise ProcessLookupError
