"""The child process: its start, its two ports and its end."""

import contextlib
import functools
import http.client
import os
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
import psutil

from mms.core.errors import Code, Error, PortTaken, StatusError
from mms.core.tfs_routes import Route
from mms.instance import gpu
from mms.instance.runtimes.tf_serving.config import command_line
from mms.ipc.messages import error_text
from mms.ipc.plan import InstanceSpec
from mms.system import child_program, processes

if TYPE_CHECKING:
    from mms.instance.runtimes.tf_serving.grpc_client import GrpcClient

_POLL_S = 0.02
_NO_MEMORY = ("bad_alloc", "Out of memory", "Insufficient resources to load")


class Child:
    def __init__(self, spec: InstanceSpec, batches: bool) -> None:
        self._spec = spec
        self._ports = {port for port in (spec.rest_port, spec.grpc_port) if port}
        self._idle: list[http.client.HTTPConnection] = []
        self._closing = False
        # The death signal follows the spawning thread, so this must be the main one.
        self._process = subprocess.Popen(
            child_program.command(command_line(spec, batches)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        self._last_printed = ""
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()
        self._wait_for_ports()
        for name, versions in spec.plan.servables.items():
            while not self._is_available(name, set(versions)):
                time.sleep(_POLL_S)
        if spec.device.is_gpu and not any(gpu.has_context(each.pid) for each in _family(self._process.pid)):
            gpu.fall_back_to_cpu(spec.device, "TF Serving did not take it; install a build with CUDA")
        threading.Thread(target=self._exit_with_child, daemon=True).start()

    def rest(self, route: Route, body: bytes) -> bytes:
        # There is no timeout, so that a frozen child shows as a hung instance, which is replaced.
        try:
            status, reply = self._exchange(route, body)
        except (OSError, http.client.HTTPException) as error:
            self._wait_if_dying()
            raise Error(f"TF Serving did not answer: {error!r}", 502) from None
        if status == 200:
            return reply
        raise Error(error_text(reply), status)

    @property
    def has_grpc(self) -> bool:
        return self._grpc is not None

    def grpc(self, method: str, message: Any) -> Any:
        if self._grpc is None:
            raise Error("gRPC cannot be used beside this model's libraries; its log has the cause.", 501)
        try:
            return self._grpc.call(method, message)
        except StatusError as error:
            # A full batch queue has this code too. A dying child may still accept a connection, but it
            # answers no request, and `rest` then waits for its end.
            if error.code is Code.UNAVAILABLE:
                with contextlib.suppress(Error):
                    self.rest(Route(next(iter(self._spec.plan.servables)), verb="status"), b"")
            raise

    def close(self) -> None:
        self._closing = True
        self._process.kill()  # It has no graceful stop.
        self._process.wait()

    @functools.cached_property
    def _grpc(self) -> "GrpcClient | None":
        try:
            from mms.instance.runtimes.tf_serving.grpc_client import GrpcClient
        except Exception as error:  # A clash of versions can raise anything.
            print(f"Tensors go to TF Serving as JSON, because gRPC cannot be used: {error!r}")
            return None
        return GrpcClient(self._spec.grpc_port) if self._spec.grpc_port else None

    def _wait_if_dying(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
            time.sleep(1)  # This process is about to exit too, and the sender then tries another instance.

    def _exchange(self, route: Route, body: bytes) -> tuple[int, bytes]:
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = (
                    http.client.HTTPConnection("127.0.0.1", self._spec.rest_port),
                    False,
                )
            try:
                connection.request(route.method, route.path, body or None)
                response = connection.getresponse()
                result = response.status, response.read()
            except ConnectionError:
                connection.close()
                if not reused:  # The binary closes connections that have been idle.
                    raise
            else:
                self._idle.append(connection)
                return result

    def _wait_for_ports(self) -> None:
        """The child must own both. If the REST port is taken it carries on, and another program answers."""
        while True:
            exited = self._process.poll() is not None
            answering = set(filter(_answers, self._ports))
            if taken := answering and answering - _listening_ports(self._process.pid):
                if exited or self._process.poll() is None:  # A child that just exited had the port.
                    raise PortTaken(f"port {min(taken)} is in use")
            elif exited:
                raise self._exit_error()
            elif answering == self._ports:
                return
            time.sleep(_POLL_S)

    def _is_available(self, name: str, versions: set[int]) -> bool:
        """The ports open with the first version, while others may still be loading or have failed."""
        if self._process.poll() is not None:
            raise self._exit_error()
        try:
            statuses = orjson.loads(self.rest(Route(name, verb="status"), b""))["model_version_status"]
        except Error:
            return False
        for each in statuses:
            if each["state"] == "END":
                cause = each["status"]["error_message"]
                raise _load_error(f"version {each['version']} of model {name} failed to load: {cause}")
        return versions <= {int(each["version"]) for each in statuses if each["state"] == "AVAILABLE"}

    def _exit_error(self) -> Error:
        self._relay.join(1)
        program = Path(self._spec.plan.engine_command[0]).name
        ending = processes.describe_exit(self._process.returncode)
        return _load_error(f"TF Serving ({program}) {ending}. {self._last_printed}")

    def _relay_output(self) -> None:
        """The cause of a failed start is on its standard output, and its log on standard error."""
        assert self._process.stdout
        for line in self._process.stdout:
            text = line.decode(errors="replace")
            starts_cause = "Failed to start server" in text
            self._last_printed = (text if starts_cause else self._last_printed + text)[-4000:]
            print(text, end="")

    def _exit_with_child(self) -> None:
        code = self._process.wait()
        if not self._closing:
            print(self._exit_error())
            if code < 0:
                os.kill(os.getpid(), -code)  # The supervisor then learns the signal.
            processes.exit_now(code or 1)


def _load_error(message: str) -> Error:
    """The binary reports a shortage of memory only as text."""
    is_short = gpu.is_out_of_memory(Error(message)) or any(sign in message for sign in _NO_MEMORY)
    return StatusError(Code.RESOURCE_EXHAUSTED, message) if is_short else Error(message)


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _family(pid: int) -> list[psutil.Process]:
    """Descendants count, because the command may be a wrapper script."""
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def _listening_ports(pid: int) -> set[int]:
    ports: set[int] = set()
    with contextlib.suppress(psutil.Error):
        for process in _family(pid):
            ports.update(
                each.laddr.port for each in process.net_connections("tcp") if each.status == "LISTEN"
            )
    return ports
