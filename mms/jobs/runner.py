"""The process that runs a server's jobs, and answers the front end about them."""

import contextlib
import json
import logging
import socket
import sys
import threading

from mms.core.errors import Error, to_wire
from mms.ipc import helper_process
from mms.ipc.frames import Channel, Header
from mms.ipc.paths import Paths
from mms.jobs.manager import JobManager
from mms.jobs.waiting import may_clear
from mms.settings.server import Settings
from mms.sources import aws
from mms.system import processes

log = logging.getLogger("mms.jobs")

_TICK_S = 1.0


class _Opener:
    """While jobs cannot run, models are still served, and every call about jobs gets the cause."""

    def __init__(self, settings: Settings, paths: Paths) -> None:
        self._settings, self._paths, self._lock = settings, paths, threading.Lock()
        self._result: JobManager | Error | None = None

    def manager(self) -> JobManager | Error:
        """After a full disk, each call tries again."""
        with self._lock:
            if not self._result or (isinstance(self._result, Error) and may_clear(self._result)):
                try:
                    with aws.failing_as("start the job runner"):
                        manager = JobManager(self._settings, self._paths)
                    manager.resume()
                    self._result = manager
                except Error as error:
                    if not self._result:
                        log.error("jobs cannot run: %s", error)
                    self._result = error
            return self._result


def main(settings: Settings, paths: Paths, listener: socket.socket) -> None:
    stopping, opener = processes.sigterm_event(), _Opener(settings, paths)
    threading.Thread(target=_accept, args=(listener, opener), daemon=True).start()
    while True:
        if isinstance(manager := opener.manager(), JobManager):
            manager.tick()
        if stopping.wait(_TICK_S):
            break
    if isinstance(manager := opener.manager(), JobManager):
        processes.exit_after(manager.close)


def _accept(listener: socket.socket, opener: _Opener) -> None:
    while True:
        with contextlib.suppress(OSError, RuntimeError):  # Descriptors or threads may be short for a while.
            channel = Channel(listener.accept()[0])
            threading.Thread(target=_serve, args=(channel, opener), daemon=True).start()


def _serve(channel: Channel, opener: _Opener) -> None:
    with contextlib.closing(channel), contextlib.suppress(OSError):
        channel.send(*_answer(opener.manager(), *channel.receive()))


def _answer(manager: JobManager | Error, header: Header, body: bytes) -> tuple[Header, bytes]:
    if isinstance(manager, Error):
        return to_wire(manager), b""
    try:
        return {}, json.dumps(getattr(manager, header["command"])(**json.loads(body))).encode() + b"\n"
    except Error as error:
        return to_wire(error), b""
    except Exception as error:
        log.exception("a command failed")
        return to_wire(Error(f"the job runner failed: {error!r}")), b""


if __name__ == "__main__":
    main(*helper_process.begin("mms-jobs"), socket.socket(fileno=int(sys.argv[2])))
