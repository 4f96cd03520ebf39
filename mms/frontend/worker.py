"""The gunicorn worker: accepts connections, bounds their waits, and stops without losing a request."""

import contextlib
import functools
import gc
import logging
import mmap
import os
import resource
import signal
from _socket import SOCK_STREAM, socket
from time import monotonic
from typing import Any

import gevent
from gevent.socket import wait_read
from gunicorn.workers.ggevent import GeventWorker

from mms.core.units import MIB
from mms.frontend.greenlet_pool import GreenletPool
from mms.frontend.http.budget import BodyBudget
from mms.frontend.http.channel import Channel
from mms.frontend.http.connection import Connection
from mms.settings.server import Settings
from mms.system import processes

log = logging.getLogger(__name__)

_TICK_S = 0.25  # A timeout can be this late.
_HEAD_START_S = 0.002  # A worker with fewer connections gets this long to accept first.
_FIRST_BYTE_GRACE_S = 1.0  # On stopping, a client that has connected gets this long to send.
_WANTED_DESCRIPTORS = 65536
_ACCEPTS_PER_TURN = 64
_DRAIN_POLL_S = 0.05


def options(workers: int, settings: Settings) -> dict[str, Any]:
    """The gunicorn settings that run this worker. Call it in the master."""
    open_counts = memoryview(mmap.mmap(-1, 4 * workers)).cast("i")

    def pre_fork(master: Any, worker: Worker) -> None:
        free = set(range(workers)) - {each.index for each in master.WORKERS.values()}
        worker.index = min(free, default=worker.age % workers)
        worker.open_counts, worker.settings = open_counts, settings

    return {
        "worker_class": Worker,
        "workers": workers,
        "pre_fork": pre_fork,
        "worker_connections": 10_000,
        "keepalive": 620,  # Load balancers must close first, and Google Cloud's keep theirs for 600 s.
        "graceful_timeout": 25,
    }


class Worker(GeventWorker):  # type: ignore[misc]
    alive: bool
    settings: Settings
    open_counts: memoryview  # All workers share this array of their numbers of connections.
    index: int

    def run(self) -> None:
        processes.die_with_parent(self.ppid, signal.SIGTERM)
        # The sockets are without gevent's wrappers, because the worker and its channels do the waiting.
        self._listener = socket(fileno=self.sockets.pop().detach())
        self._listener.setblocking(False)
        # A request also needs a descriptor to reach its model.
        self._capacity = min(self.cfg.worker_connections, _raise_descriptor_limit() // 2)
        self._connections: dict[Connection, None] = {}  # The oldest is first.
        self._greenlets = GreenletPool()
        self._budget = BodyBudget(int(self.settings.max_buffered_mb * MIB), self.settings.model.timeout)
        self._publish_count()
        gc.freeze()  # A full collection would otherwise pause requests to walk the imported modules.
        acceptor = gevent.spawn(self._accept_forever)
        while self.alive:
            self._tick()
            self.wsgi.tick()
            with contextlib.suppress(TimeoutError, BlockingIOError):
                wait_read(self.PIPE[0], _TICK_S)  # Every signal writes to this pipe.
                os.read(self.PIPE[0], 4096)
        acceptor.kill()
        self._drain()

    def notify(self) -> None:
        with contextlib.suppress(OSError):
            self.tmp.notify()
        if os.getppid() != self.ppid:
            self.alive = False

    def _tick(self) -> None:
        self.notify()
        now = monotonic()
        for connection in self._connections:
            connection.channel.wake_if_late(now)

    def _accept_forever(self) -> None:
        hub = gevent.get_hub()
        with hub.loop.io(self._listener.fileno(), 1) as acceptable:
            while True:
                hub.wait(acceptable)
                if len(self._connections) > min(self.open_counts):
                    gevent.sleep(_HEAD_START_S)
                if len(self._connections) < self._capacity:
                    self._accept_waiting()
                    continue
                if idle := next((each for each in self._connections if each.idle), None):
                    idle.channel.interrupt()
                gevent.sleep(_HEAD_START_S)

    def _accept_waiting(self) -> None:
        """With one for each turn of the loop, new clients would wait behind many requests of old ones."""
        for _ in range(min(_ACCEPTS_PER_TURN, self._capacity - len(self._connections))):
            if not self._accept() or len(self._connections) > min(self.open_counts):
                return

    def _accept(self) -> bool:
        """False if there is nothing to accept, or no means to."""
        try:
            descriptor, peer = self._listener._accept()  # type: ignore[attr-defined]
        except BlockingIOError:
            return False
        except ConnectionError:
            return True
        except OSError as error:
            log.warning("cannot accept a connection: %s", error)
            gevent.sleep(_TICK_S)
            return False
        sock = socket(self._listener.family, SOCK_STREAM, 0, descriptor)
        sock.setblocking(False)
        channel = Channel(sock, self.settings.client_timeout)
        connection = Connection(channel, peer[0], self.wsgi.answer, self._budget)
        self._connections[connection] = None
        self._publish_count()
        self._greenlets.spawn(functools.partial(self._serve, connection))
        return True

    def _serve(self, connection: Connection) -> None:
        try:
            connection.serve(self.cfg.keepalive)
        finally:
            del self._connections[connection]
            self._publish_count()

    def _publish_count(self) -> None:
        self.open_counts[self.index] = len(self._connections)

    def _drain(self) -> None:
        began = monotonic()
        while len(self._connections) < self._capacity and self._accept():
            pass
        self._listener.close()
        for connection in self._connections:
            connection.last_request = True
        # The master kills this process at its graceful timeout, and the last answers need a moment.
        end = began + self.cfg.graceful_timeout - 1
        while self._connections and (now := monotonic()) < end:
            for connection in self._connections:
                if connection.idle and (connection.used or now >= began + _FIRST_BYTE_GRACE_S):
                    connection.channel.interrupt()
            self._tick()
            gevent.sleep(_DRAIN_POLL_S)
        self._greenlets.kill()
        while self._connections and monotonic() < end + 0.5:
            gevent.sleep(_DRAIN_POLL_S)


def _raise_descriptor_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
