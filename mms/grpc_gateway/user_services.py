"""The services of models' own `.proto` files."""

import contextlib
import functools
from collections.abc import Iterator

import grpc

from mms.catalog import OWN_GRPC
from mms.core.errors import Code, InvalidArgument, NotFound, StatusError
from mms.grpc_gateway.directory import MODEL_KEY, Directory, chosen_model
from mms.grpc_gateway.feed import Feed
from mms.grpc_gateway.relay import Relay, deadline_of, reporting_errors
from mms.ipc import frames, grpc_calls
from mms.ipc.messages import Request
from mms.ipc.paths import Paths
from mms.settings.server import Settings


class UserServices(grpc.GenericRpcHandler):
    def __init__(self, directory: Directory, relay: Relay, settings: Settings, paths: Paths) -> None:
        self._directory, self._relay, self._token, self._paths = directory, relay, settings.token, paths

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """This must not block. All four shapes look alike on the wire, so the method is looked up later."""
        path = handler_call_details.method
        return grpc.stream_stream_rpc_method_handler(functools.partial(self._serve, path))

    def _serve(self, path: str, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        with reporting_errors(context), contextlib.ExitStack() as stack:
            service, _, method_name = path.removeprefix("/").partition("/")
            name, version = chosen_model(context)
            name = name or self._only_provider(service, context)
            self._relay.ensure(name, context, version)
            ((_, offer),) = self._directory.offers(name, version)
            methods = offer.services[service].methods_by_name if service in offer.services else {}
            if method_name not in methods:
                raise StatusError(Code.UNIMPLEMENTED, f"Model {name} does not offer {path}.")
            call = {
                "metadata": self._metadata(context),
                "peer": context.peer(),
                "until": deadline_of(context),
            }
            if methods[method_name].client_streaming:
                body = frames.pack(call | {"feed": stack.enter_context(Feed(self._paths, messages))})
            elif (message := next(messages, None)) is not None:
                body = frames.pack(call, message)
            else:
                raise InvalidArgument(f"{path} needs a request message.")
            is_whole = not methods[method_name].client_streaming  # A caller's stream can be read only once.
            request = Request(body, path=path, operation=OWN_GRPC, may_copy=is_whole)
            yield from self._relay.call(name, version, request, context)

    def _only_provider(self, service: str, context: grpc.ServicerContext) -> str:
        names = self._directory.providers(service)
        if not names:  # By Cortex's rule, the package is the model's name with `_` for `-`.
            package = service.rpartition(".")[0]
            for entry in dict.fromkeys([package.replace("_", "-"), package]):
                with contextlib.suppress(NotFound):
                    self._relay.ensure(entry, context)
                if names := self._directory.providers(service):
                    break
        if not names and service.startswith("org.pytorch.serve."):
            raise StatusError(
                Code.UNIMPLEMENTED, "TorchServe's gRPC API is not served. Use /predictions/NAME."
            )
        if not names:
            raise StatusError(Code.UNIMPLEMENTED, f"No loaded model offers the service {service}.")
        if len(names) > 1:
            raise InvalidArgument(
                f"Choose a model with the metadata {MODEL_KEY}: {service} is offered by {', '.join(names)}."
            )
        return names[0]

    def _metadata(self, context: grpc.ServicerContext) -> list[tuple[str, str]]:
        """User code never sees the server's token."""
        return [
            (key, value)
            for key, value in grpc_calls.write_metadata(context.invocation_metadata())
            if key != "authorization" or value.partition(" ")[2].strip() != self._token
        ]
