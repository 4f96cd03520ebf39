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

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.engine import inference, protos
from mms.engine.engine import Engine
from mms.engine.options import model_configs

_MAX_MESSAGE_BYTES = 2**31 - 1
_MAX_ERROR_BYTES = 1024  # clients refuse large trailers, and would lose the status with them
_STATUS = {status.value[0]: status for status in grpc.StatusCode}


def serve_grpc(
    engine: Engine,
    addresses: list[str],
    threads: int,
    channel_arguments: Iterable[tuple[str, int | str]] = (),
    health: bool = False,
) -> grpc.Server:
    """Start serving on each `host:port` or `unix:path`. Raises OSError(EADDRINUSE) if one cannot be bound."""
    arguments: dict[str, int | str] = {
        "grpc.so_reuseport": 0,  # or two servers would silently share a port's traffic
        "grpc.max_receive_message_length": _MAX_MESSAGE_BYTES,
        "grpc.max_send_message_length": _MAX_MESSAGE_BYTES,
        **dict(channel_arguments),
    }
    server = grpc.server(ThreadPoolExecutor(threads, "grpc"), options=list(arguments.items()))
    servicer = SimpleNamespace(
        Predict=_rpc(engine.predict),
        Classify=_rpc(engine.classify),
        Regress=_rpc(engine.regress),
        MultiInference=_rpc(engine.multi_inference),
        GetModelMetadata=_rpc(functools.partial(_metadata, engine)),
        GetModelStatus=_rpc(functools.partial(_status, engine)),
        HandleReloadConfigRequest=_rpc(functools.partial(_reload, engine)),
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
        except StatusError as error:
            code, text = error.code, error.message.encode()
        except MemoryError:
            code, text = Code.RESOURCE_EXHAUSTED, b"Out of memory"
        if len(text) > _MAX_ERROR_BYTES:
            text = text[:_MAX_ERROR_BYTES] + b"...TRUNCATED"
        return context.abort(_STATUS[code], text.decode(errors="ignore"))

    return handle


def _metadata(
    engine: Engine, request: protos.get_model_metadata_pb2.GetModelMetadataRequest, _deadline: float | None
) -> protos.get_model_metadata_pb2.GetModelMetadataResponse:
    if not request.metadata_field:
        raise InvalidArgument("GetModelMetadataRequest must specify at least one metadata_field")
    for field in request.metadata_field:
        if field != inference.METADATA_FIELD:
            raise InvalidArgument(f"Metadata field {field} is not supported")
    return inference.metadata(engine.resolve(request.model_spec))


def _status(
    engine: Engine, request: protos.get_model_status_pb2.GetModelStatusRequest, _deadline: float | None
) -> protos.get_model_status_pb2.GetModelStatusResponse:
    if not request.HasField("model_spec"):
        raise InvalidArgument("Missing ModelSpec")
    spec = request.model_spec
    return engine.status(spec.name, spec.version.value if spec.HasField("version") else None)


def _reload(
    engine: Engine, request: protos.model_management_pb2.ReloadConfigRequest, _deadline: float | None
) -> protos.model_management_pb2.ReloadConfigResponse:
    if not engine.options.allow_reload:
        raise StatusError(
            Code.PERMISSION_DENIED, "This engine's models are managed: load and unload through /models"
        )
    engine.load(model_configs(request.config), strict=False)
    return protos.model_management_pb2.ReloadConfigResponse(status={})
