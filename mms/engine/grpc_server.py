"""TF Serving's PredictionService and ModelService."""

import errno
import functools
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_health.v1.health import HealthServicer

from mms.core.errors import Code, Error, Forbidden, StatusError
from mms.engine.manager import Manager
from mms.ipc import grpc_calls
from mms.protocols.tf_serving import protos
from mms.protocols.tf_serving.grpc import REQUESTS, serve
from mms.tensors.model_set import ModelSet

_MAX_MESSAGE_BYTES = 2**31 - 1


def serve_grpc(
    models: ModelSet,
    addresses: list[str],
    threads: int,
    channel_arguments: Iterable[tuple[str, int | str]] = (),
    health: bool = False,
) -> grpc.Server:
    """Start serving on each `host:port` or `unix:path`. Raises OSError(EADDRINUSE) if one cannot be bound."""
    arguments: dict[str, int | str] = {
        "grpc.so_reuseport": 0,  # Otherwise two servers would silently share a port's traffic.
        "grpc.max_receive_message_length": _MAX_MESSAGE_BYTES,
        "grpc.max_send_message_length": _MAX_MESSAGE_BYTES,
        **dict(channel_arguments),
    }
    server = grpc.server(ThreadPoolExecutor(threads, "grpc"), options=list(arguments.items()))
    as_content = isinstance(models, Manager) and models.flags.enable_serialization_as_tensor_content
    servicer = SimpleNamespace(
        **{name: _rpc(functools.partial(serve, models, name, as_content=as_content)) for name in REQUESTS},
        HandleReloadConfigRequest=_rpc(functools.partial(_reload, models)),
    )
    protos.prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(servicer, server)
    protos.model_service_pb2_grpc.add_ModelServiceServicer_to_server(servicer, server)
    if health:
        checker = HealthServicer()
        for service in ("PredictionService", "ModelService"):
            for name in (service, f"tensorflow.serving.{service}"):
                checker.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    for address in addresses:
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            # Only a server that has started lets go of the addresses that it did bind.
            server.start()
            server.stop(None).wait()
            raise OSError(errno.EADDRINUSE, f"Cannot listen for gRPC on {address}") from None
    server.start()
    return server


def _rpc(method: Callable[[Any, float | None], Any]) -> Callable[[Any, grpc.ServicerContext], Any]:
    def handle(request: Any, context: grpc.ServicerContext) -> Any:
        left_s = context.time_remaining()
        try:
            return method(request, None if left_s is None else time.monotonic() + left_s)
        except Error as error:
            grpc_calls.abort(context, error)
        except MemoryError:
            grpc_calls.abort(context, StatusError(Code.RESOURCE_EXHAUSTED, "Out of memory"))
        return None

    return handle


def _reload(models: ModelSet, request: Any, _deadline: float | None) -> Any:
    if not isinstance(models, Manager):
        raise Forbidden("This engine's models are managed: load and unload through /models")
    models.load(request.config)
    return protos.model_management_pb2.ReloadConfigResponse(status={})
