"""The process that runs a server's jobs, and answers the front end about them."""

import contextlib
import json
import logging
import socket
import sys
import threading

import orjson

from mms.core.errors import Error, to_wire
from mms.ipc import helper_process
from mms.ipc.frames import Channel, Header
from mms.ipc.paths import Paths
from mms.jobs.manager import JobManager
from mms.settings.server import Settings
from mms.system import processes

log = logging.getLogger("mms.jobs")


def main(settings: Settings, paths: Paths, listener: socket.socket) -> None:
    stopping = processes.sigterm_event()
    manager: JobManager | Error
    try:
        manager = JobManager(settings, paths)
        manager.resume()
    except Error as error:  # Models are still served, and every call about jobs gets the cause.
        log.error("jobs cannot run: %s", error)
        manager = error
    threading.Thread(target=_accept, args=(listener, manager), daemon=True).start()
    stopping.wait()
    if isinstance(manager, JobManager):
        processes.exit_after(manager.close)


def _accept(listener: socket.socket, manager: JobManager | Error) -> None:
    while True:
        with contextlib.suppress(OSError, RuntimeError):  # Descriptors or threads may be short for a while.
            channel = Channel(listener.accept()[0])
            threading.Thread(target=_serve, args=(channel, manager), daemon=True).start()


def _serve(channel: Channel, manager: JobManager | Error) -> None:
    with contextlib.closing(channel), contextlib.suppress(OSError):
        channel.send(*_answer(manager, *channel.receive()))


def _answer(manager: JobManager | Error, header: Header, body: bytes) -> tuple[Header, bytes]:
    if isinstance(manager, Error):
        return to_wire(Error(manager.message)), b""
    try:
        return {}, json.dumps(getattr(manager, header["command"])(**orjson.loads(body))).encode() + b"\n"
    except Error as error:
        return to_wire(error), b""
    except Exception as error:
        log.exception("a command failed")
        return to_wire(Error(f"the job runner failed: {error!r}")), b""


if __name__ == "__main__":
    main(*helper_process.begin("mms-jobs"), socket.socket(fileno=int(sys.argv[2])))
