"""The gateway's process."""

import logging
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from mms.client.client import Client
from mms.core.units import MIB
from mms.grpc_gateway import reflection, tf_serving
from mms.grpc_gateway.directory import Directory
from mms.grpc_gateway.health import Health
from mms.grpc_gateway.open_inference import OpenInferenceService
from mms.grpc_gateway.relay import Relay
from mms.grpc_gateway.user_services import UserServices
from mms.ipc import helper_process
from mms.ipc.paths import Paths
from mms.settings.server import Settings
from mms.system import processes

log = logging.getLogger("mms.grpc_gateway")

_MAX_CALLS = 1024  # Each has a thread, so that none waits outside its model's queue.
_MAX_MESSAGE_BYTES = 2**31 - 1
_GRACE_S = 60.0  # The supervisor's own timeout ends first.
_CANNOT_START = 3


def serve(settings: Settings, paths: Paths) -> None:
    """Returns after SIGTERM, once the accepted calls have ended."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Threads that start later inherit this.
    client, stopping = Client(settings, paths), threading.Event()
    directory, relay = Directory(client), Relay(client, settings)
    server = grpc.server(
        ThreadPoolExecutor(_MAX_CALLS, "call"),
        handlers=[
            *tf_serving.handlers(client, relay),
            OpenInferenceService(client, relay, settings).handler(),
            *reflection.handlers(directory),
            Health(client, directory, settings.multi_model, stopping).handler(),
            UserServices(directory, relay, settings, paths),  # It takes every method, so it is last.
        ],
        options=[
            ("grpc.so_reuseport", 0),  # Two servers must not silently share the port.
            ("grpc.max_receive_message_length", min(int(settings.max_body_mb * MIB), _MAX_MESSAGE_BYTES)),
        ],
        maximum_concurrent_rpcs=_MAX_CALLS,
    )
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    try:
        server.add_insecure_port(f"{host}:{settings.grpc_port}")
    except RuntimeError:
        log.error("cannot listen for gRPC on host %s, port %s", settings.host, settings.grpc_port)
        sys.exit(_CANNOT_START)
    server.start()
    paths.grpc_listening.touch()
    log.info("serving gRPC on %s:%s", host, settings.grpc_port)
    signal.sigwait([signal.SIGTERM])
    stopping.set()
    server.stop(_GRACE_S).wait()


if __name__ == "__main__":
    serve(*helper_process.begin("mms-grpc"))
    processes.exit_now(0)  # The threads of cancelled calls may still be running.
