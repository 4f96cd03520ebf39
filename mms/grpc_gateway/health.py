"""gRPC's health service, which reports on the server, a service or a model."""

import threading
from collections.abc import Iterator
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from mms.client.client import Client
from mms.core.errors import NotFound
from mms.grpc_gateway import tf_serving
from mms.grpc_gateway.directory import Directory
from mms.ipc.state import ModelStatus
from mms.protocols.open_inference import messages

SERVICE = "grpc.health.v1.Health"

_POLL_S = 0.1


class Health:
    def __init__(
        self, client: Client, directory: Directory, multi_model: bool, stopping: threading.Event
    ) -> None:
        self._multi_model = multi_model
        self._client, self._directory, self._stopping = client, directory, stopping

    def handler(self) -> grpc.GenericRpcHandler:
        codecs = HealthCheckRequest.FromString, HealthCheckResponse.SerializeToString
        methods = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *codecs),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *codecs),
        }
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def _check(self, request: Any, context: grpc.ServicerContext) -> Any:
        if (status := self._status(request.service)) == "SERVICE_UNKNOWN":
            context.abort(grpc.StatusCode.NOT_FOUND, f"No model or service is named {request.service!r:.80}.")
        return HealthCheckResponse(status=status)

    def _watch(self, request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        told = None
        while context.is_active():
            if (status := self._status(request.service)) != told:
                told = status
                yield HealthCheckResponse(status=status)
            if self._stopping.wait(_POLL_S):  # A watch never ends by itself, and would hold up the stop.
                yield HealthCheckResponse(status="NOT_SERVING")
                return

    def _status(self, name: str) -> str:
        if name and name not in (*tf_serving.SERVICES, messages.SERVICE):
            models = [model for model, offer in self._directory.offers() if name in offer.services]
            try:
                models = models or self._client.loads(name)
            except NotFound:
                return "SERVICE_UNKNOWN"
            serving = any(each.status == ModelStatus.READY for each in models)
        else:
            state = self._client.state()
            serving = state.started and (
                self._multi_model or all(each.status == ModelStatus.READY for each in state.models.values())
            )
        return "SERVING" if serving else "NOT_SERVING"
