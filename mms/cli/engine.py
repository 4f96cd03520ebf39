"""`mms engine` runs the embedded engine alone, standing in for `tensorflow_model_server`.

Programs written around the binary depend on its order of start-up, its exit code and on what goes to stdout.
"""

import functools
import logging
import signal
import threading
import time
from importlib.metadata import version

from mms import __version__
from mms.core.errors import Code, Error, StatusError
from mms.engine import config
from mms.engine.flags import Flags, parse, usage
from mms.engine.grpc_server import serve_grpc
from mms.engine.http_server import RestServer
from mms.engine.manager import Manager
from mms.protocols.tf_serving import rest

log = logging.getLogger(__name__)

_FAILURE = 255


def run(argv: list[str]) -> int:
    try:
        flags, unknown = parse(argv)
    except Error as error:
        print(f"{usage()}\n\n{error}")
        return _FAILURE
    if flags.help:
        print(usage())
        return 0
    if flags.version:
        print(f"TensorFlow ModelServer: {version('tensorflow-serving-api')}+mms.{__version__}")
        print(f"TensorFlow Library: {version('tensorflow')}")
        return 0
    if unknown:
        print(usage(), "", *(f"unknown argument: {each}" for each in unknown), sep="\n", flush=True)

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # Die at once, as on SIGTERM. Python's own handler would wait for graphs that cannot be interrupted.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        _serve(flags)
    except StatusError as error:
        print(f"Failed to start server. Error: {error.code.name}: {error}", flush=True)
    return _FAILURE


def _serve(flags: Flags) -> None:
    """Check every setting, load, open gRPC, open REST, and then serve until the process is killed."""
    try:
        flags.check()
        channel_arguments, metrics_path = flags.channel_arguments(), config.metrics_path(flags)
        engine, models = Manager(flags), config.server_config(flags)
    except StatusError as error:
        log.error("%s", error)
        raise
    engine.load(models)
    if flags.file_system_poll_wait_seconds > 0:
        threading.Thread(target=engine.poll, name="version-poller", daemon=True).start()

    addresses, health = flags.grpc_addresses(), flags.enable_grpc_healthcheck_service
    try:
        server = serve_grpc(engine, addresses, flags.grpc_max_threads, channel_arguments, health)
    except OSError as error:
        raise StatusError(Code.INVALID_ARGUMENT, str(error.strerror)) from None
    log.info("Running gRPC ModelServer at %s ...", " and ".join(addresses))
    if flags.rest_api_port:
        _open_rest(engine, flags, metrics_path)

    if flags.model_config_file and flags.model_config_file_poll_wait_seconds > 0:
        _follow_config(engine, flags)
    server.wait_for_termination()


def _open_rest(engine: Manager, flags: Flags, metrics_path: str | None) -> None:
    try:
        server = RestServer(
            functools.partial(rest.serve, engine),
            flags.host,
            flags.rest_api_port,
            timeout_s=max(flags.rest_api_timeout_in_ms, 0) / 1e3,
            threads=flags.rest_api_num_threads,
            cors=flags.rest_api_enable_cors_support,
            metrics_path=metrics_path,
        )
    except OSError as error:
        log.error(
            "Failed to start HTTP Server on port %d, so there is no REST: %s", flags.rest_api_port, error
        )
        return
    server.start()
    log.info("Exporting HTTP/REST API at:%s:%d ...", flags.host or "localhost", server.port)


def _follow_config(engine: Manager, flags: Flags) -> None:
    # An unchanged file is applied again, because a label that was refused fits once its version has loaded.
    while True:
        time.sleep(flags.model_config_file_poll_wait_seconds)
        try:
            engine.load(config.server_config(flags))
        except Error as error:
            log.error("Failed to apply %s: %s", flags.model_config_file, error)
