"""The REST port: TF Serving's routes over HTTP, in front of any runtime."""

import contextlib
import logging
import resource
import socket
import threading
import time
from collections.abc import Callable
from http.client import responses
from typing import TypeAlias

import orjson

from mms.core.errors import Code, Error, StatusError
from mms.core.tfs_routes import Route, parse_route
from mms.engine.http_wire import Request, read_request
from mms.ipc.messages import JSON

# It takes the route, the body and a deadline. It returns the body of the 200 reply or raises an Error.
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
        if metrics_path:
            from mms.engine.request_metrics import RequestMetrics  # Instances must not pay for its library.

            self._metrics = RequestMetrics()
        self._max_connections = max_connections or _default_max_connections()
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._reading: dict[socket.socket, None] = {}  # This is an ordered set, with the longest wait first.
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
                _shut_down(connection)
        _shut_down(self._listener)  # On Linux, closing alone does not wake accept().
        self._listener.close()

    def _accept_connections(self) -> None:
        while not self._closed.is_set():
            try:
                self._admit(self._listener.accept()[0])
            except (OSError, RuntimeError) as error:  # Files or threads ran out, or the port was closed.
                if not self._closed.wait(_ACCEPT_RETRY_S):
                    log.warning("Cannot accept a REST connection: %s", error)

    def _admit(self, connection: socket.socket) -> None:
        with self._lock:
            if len(self._connections) >= self._max_connections and self._reading:
                oldest = next(iter(self._reading))
                del self._reading[oldest]
                self._connections.discard(oldest)
                _shut_down(oldest)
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
            with contextlib.suppress(EOFError, OSError):  # The client has left.
                connection.settimeout(None)  # User code in this process may have set a default.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._answer_requests(connection)
        finally:
            self._release(connection)

    def _answer_requests(self, connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            while not self._closed.is_set():
                try:
                    request = read_request(connection, stream)
                except Error as error:
                    connection.sendall(self._render_error(None, error))
                    return
                with self._lock:
                    self._reading.pop(connection, None)
                connection.sendall(self._answer(request))
                if not request.keep_alive:
                    return
                with self._lock:
                    self._reading[connection] = None

    def _answer(self, request: Request) -> bytes:
        if request.method == "GET" and request.target.partition("?")[0] == self._metrics_path:
            return self._render(request, self._metrics.render(), "text/plain; version=0.0.4")
        if request.method == "OPTIONS" and self._cors_headers and "origin" in request.headers:
            return self._render(request, b"{}")
        try:
            route = parse_route(request.method, request.target)
            if route.method == "GET":  # A status probe is answered however busy the model is.
                return self._render(request, self._handle(route, request.body, None))
            return self._render(request, self._infer(route, request.body))
        except Error as error:
            return self._render_error(request, error)
        except Exception as error:
            log.exception("%s %s failed", request.method, request.target)
            return self._render_error(request, Error(f"{type(error).__name__}: {error}"))

    def _render(self, request: Request | None, body: bytes, kind: str = JSON, status: int = 200) -> bytes:
        """The whole reply, for one write. `request` is None if it could not be read."""
        head = (
            f"HTTP/1.1 {status} {responses.get(status, 'Error')}\r\n"
            f"Content-Type: {kind}\r\n"
            f"Content-Length: {len(body)}\r\n"
            f"Connection: {'keep-alive' if request and request.keep_alive else 'close'}\r\n"
            f"{self._cors_headers}\r\n"
        ).encode()
        return head if request and request.method == "HEAD" else head + body

    def _render_error(self, request: Request | None, error: Error) -> bytes:
        return self._render(request, orjson.dumps({"error": error.message}), status=error.status)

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


def _default_max_connections() -> int:
    """Leave half of the process's file descriptors for everything else."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MAX_CONNECTIONS if files == resource.RLIM_INFINITY else min(_MAX_CONNECTIONS, files // 2)


def _shut_down(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
