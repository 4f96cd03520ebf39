"""The REST port: TF Serving's routes over HTTP, in front of any runtime."""

import contextlib
import logging
import resource
import socket
import threading
import time
from collections.abc import Callable
from typing import TypeAlias

import orjson

from mms.core.errors import Code, Error, StatusError
from mms.core.tfs_routes import Route, parse_route
from mms.engine.http_wire import Reply, Request, read_request, render_reply
from mms.engine.request_metrics import RequestMetrics

# Takes the route, the body and a deadline. Returns the body of the 200 reply or raises an Error.
Handle: TypeAlias = Callable[[Route, bytes, float | None], bytes]

_CORS_HEADERS = (
    "Access-Control-Allow-Origin: *\r\n"
    "Access-Control-Allow-Methods: POST, GET\r\n"
    "Access-Control-Allow-Headers: Content-Type\r\n"
)
_MAX_CONNECTIONS = 2048
_ACCEPT_RETRY_S = 0.05

log = logging.getLogger(__name__)


class RestServer:
    """Each connection has a thread, so one that is idle or slow holds nothing that others need.

    `threads` limits only how many inference calls are inside `handle` at once. A `timeout_s` of 0 or None
    means no deadline. Beyond `max_connections`, the connection that has been waited on longest is closed.
    The constructor binds, and raises OSError if it cannot; host "" is every interface.
    """

    def __init__(
        self,
        handle: Handle,
        host: str,
        port: int,
        *,
        timeout_s: float | None,
        threads: int,
        cors: bool = False,
        metrics_path: str | None = None,
        max_connections: int | None = None,
    ) -> None:
        self._handle = handle
        self._timeout_s = timeout_s
        self._slots = threading.Semaphore(threads)
        self._cors_headers = _CORS_HEADERS if cors else ""
        self._metrics_path = metrics_path
        self._metrics = RequestMetrics()
        self._max_connections = max_connections or _affordable_connections()
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._reading: dict[socket.socket, None] = {}  # an ordered set, longest wait first
        self._closed = threading.Event()
        self._listener = _listen(host, port)
        self.port: int = self._listener.getsockname()[1]

    def start(self) -> None:
        threading.Thread(target=self._accept_connections, name="rest-accept", daemon=True).start()

    def close(self) -> None:
        """Free the port and drop idle connections. Requests that are running still get their replies."""
        with self._lock:
            self._closed.set()
            for connection in self._reading:
                _hang_up(connection)
        _hang_up(self._listener)  # on Linux, closing alone does not wake accept()
        self._listener.close()

    def _accept_connections(self) -> None:
        while not self._closed.is_set():
            try:
                self._admit(self._listener.accept()[0])
            except (OSError, RuntimeError) as error:  # out of files or threads, or closed
                if not self._closed.wait(_ACCEPT_RETRY_S):
                    log.warning("Cannot accept a REST connection: %s", error)

    def _admit(self, connection: socket.socket) -> None:
        with self._lock:
            if len(self._connections) >= self._max_connections and self._reading:
                oldest = next(iter(self._reading))
                del self._reading[oldest]
                self._connections.discard(oldest)
                _hang_up(oldest)
            self._connections.add(connection)
            self._reading[connection] = None
        try:
            threading.Thread(target=self._serve, args=(connection,), name="rest", daemon=True).start()
        except RuntimeError:
            self._release(connection)
            raise

    def _release(self, connection: socket.socket) -> None:
        with self._lock:
            self._connections.discard(connection)
            self._reading.pop(connection, None)
        connection.close()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):  # the client has left
                connection.settimeout(None)  # user code in this process may have set a default
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._converse(connection)
        finally:
            self._release(connection)

    def _converse(self, connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            while not self._closed.is_set():
                try:
                    request = read_request(connection, stream)
                except Error as error:
                    connection.sendall(render_reply(_error_reply(error), None, self._cors_headers))
                    return
                with self._lock:
                    self._reading.pop(connection, None)
                connection.sendall(render_reply(self._answer(request), request, self._cors_headers))
                if not request.keep_alive:
                    return
                with self._lock:
                    self._reading[connection] = None

    def _answer(self, request: Request) -> Reply:
        if request.method == "GET" and request.target.partition("?")[0] == self._metrics_path:
            return Reply(200, self._metrics.render(), "text/plain; version=0.0.4")
        if request.method == "OPTIONS" and self._cors_headers and "origin" in request.headers:
            return Reply(200, b"{}")
        try:
            route = parse_route(request.method, request.target)
            if route.method == "GET":  # a status probe is answered however busy the model is
                return Reply(200, self._handle(route, request.body, None))
            return Reply(200, self._infer(route, request.body))
        except Error as error:
            return _error_reply(error)
        except Exception as error:
            log.exception("%s %s failed", request.method, request.target)
            return _error_reply(Error(f"{type(error).__name__}: {error}"))

    def _infer(self, route: Route, body: bytes) -> bytes:
        started, code = time.monotonic(), Code.UNKNOWN
        try:
            if not self._slots.acquire(timeout=self._timeout_s or None):
                raise StatusError(Code.DEADLINE_EXCEEDED, "Timed out waiting for a free request thread")
            try:
                reply = self._handle(route, body, started + self._timeout_s if self._timeout_s else None)
            finally:
                self._slots.release()
            code = Code.OK
            return reply
        except StatusError as error:
            code = error.code
            raise
        finally:
            if self._metrics_path:
                self._metrics.record(route.name, route.verb, code, time.monotonic() - started)


def _listen(host: str, port: int) -> socket.socket:
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    listener = socket.create_server(
        (host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both
    )
    listener.settimeout(None)
    return listener


def _affordable_connections() -> int:
    """Leave half of the process's file descriptors for everything else."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MAX_CONNECTIONS if files == resource.RLIM_INFINITY else min(_MAX_CONNECTIONS, files // 2)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _error_reply(error: Error) -> Reply:
    return Reply(error.status, orjson.dumps({"error": error.message}))
