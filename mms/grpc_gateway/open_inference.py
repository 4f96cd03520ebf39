"""The Open Inference Protocol's service. Of an inference, only the name and the version are read."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from mms.catalog import V2_GRPC
from mms.client.client import Client
from mms.client.open_inference import NO_SHARED_MEMORY, OpenInference, tritons_words
from mms.core.errors import Error, InvalidArgument
from mms.core.tokens import is_bearer
from mms.grpc_gateway.relay import Relay, reporting_errors
from mms.ipc.messages import Request
from mms.protocols.open_inference.messages import SERVICE, message
from mms.settings.server import Settings

# The first has the same fields as the start of an inference's request.
_NAMES, _REPLY = message("ModelReadyRequest"), message("ModelStreamInferResponse")


class OpenInferenceService:
    def __init__(self, client: Client, relay: Relay, settings: Settings) -> None:
        self._api, self._relay, self._token = OpenInference(client, settings), relay, settings.token

    def handler(self) -> grpc.GenericRpcHandler:
        api = self._api
        calls: dict[str, Callable[[Any], dict[str, Any]]] = {
            "ServerLive": lambda _: {"live": True},
            "ServerReady": lambda _: {"ready": api.is_ready()},
            "ServerMetadata": lambda _: api.server(),
            "ModelReady": lambda call: {"ready": api.is_model_ready(call.name, call.version or None)},
            "ModelMetadata": lambda call: api.metadata(call.name, call.version or None),
            "ModelConfig": lambda call: {"config": api.config(call.name, call.version or None)},
            "ModelStatistics": lambda call: api.statistics(call.name, call.version or None),
            "RepositoryIndex": lambda call: {"models": api.index(call.ready)},
            "RepositoryModelLoad": lambda call: _change(call, lambda name: api.load(name, call.parameters)),
            "RepositoryModelUnload": lambda call: _change(call, api.unload),
        }
        unary = grpc.unary_unary_rpc_method_handler
        methods: dict[str, Any] = {
            name: unary(functools.partial(self._serve, name, call)) for name, call in calls.items()
        }
        methods["ModelInfer"] = unary(self._infer_once)
        methods["ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(self._infer_each)
        for kind, verb in itertools.product(("System", "Cuda"), ("Status", "Register", "Unregister")):
            methods[f"{kind}SharedMemory{verb}"] = unary(_refuse_shared_memory)
        return grpc.method_handlers_generic_handler(SERVICE, methods)

    def _serve(
        self, method: str, call: Callable[[Any], dict[str, Any]], body: bytes, context: grpc.ServicerContext
    ) -> bytes:
        with reporting_errors(context):
            if method.startswith("Repository"):
                self._require_token(context)
            fields = call(_parse(message(f"{method}Request"), body))
            return bytes(json_format.ParseDict(fields, message(f"{method}Response")()).SerializeToString())

    def _require_token(self, context: grpc.ServicerContext) -> None:
        offered = str(dict(context.invocation_metadata()).get("authorization", ""))
        if self._token and not is_bearer(offered, self._token):
            raise Error(
                "This call needs the server's token, as the metadata authorization: Bearer TOKEN.", 401
            )

    def _infer_once(self, body: bytes, context: grpc.ServicerContext) -> bytes:
        with reporting_errors(context):
            return self._infer(body, context)

    def _infer_each(self, bodies: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        """As in Triton, a failed request leaves the stream open."""
        for body in bodies:
            reply = _REPLY()
            try:
                reply.infer_response.MergeFromString(self._infer(body, context))
            except Error as error:
                reply.error_message = error.message
            yield reply.SerializeToString()

    def _infer(self, body: bytes, context: grpc.ServicerContext) -> bytes:
        named = _parse(_NAMES, body)
        with tritons_words():
            self._relay.ensure(named.name, context, named.version or None)
            request = Request(body, path="ModelInfer", operation=V2_GRPC)
            (reply,) = self._relay.call(named.name, named.version or None, request, context)
        return reply


def _refuse_shared_memory(body: bytes, context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNIMPLEMENTED, NO_SHARED_MEMORY)


def _parse(kind: Any, body: bytes) -> Any:
    try:
        return kind.FromString(body)
    except DecodeError:
        raise InvalidArgument("The message is not a request of this method") from None


def _change(call: Any, act: Callable[[str], None]) -> dict[str, Any]:
    act(name := call.model_name or call.repository_name)
    return {"model_name": name, "is_done": True}
