"""gRPC's reflection service, over whatever is loaded at the time of each question."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from mms.grpc_gateway import health, tf_serving
from mms.grpc_gateway.directory import Directory, chosen_model
from mms.grpc_gateway.relay import reporting_errors
from mms.protocols.open_inference import messages


class _Pools:
    """This stands in for a descriptor pool. Each search is answered by the first pool that can."""

    def __init__(self, pools: Sequence[descriptor_pool.DescriptorPool]) -> None:
        self._pools = pools

    def __getattr__(self, search: str) -> Callable[..., Any]:
        def find(*arguments: object) -> Any:
            for pool in self._pools:
                with contextlib.suppress(KeyError):
                    if found := getattr(pool, search)(*arguments):
                        return found
            if search == "FindAllExtensions":
                return []
            raise KeyError(arguments)

        return find


def handlers(directory: Directory) -> list[grpc.GenericRpcHandler]:
    method = grpc.stream_stream_rpc_method_handler(
        functools.partial(_serve, directory),
        ServerReflectionRequest.FromString,
        ServerReflectionResponse.SerializeToString,
    )
    return [  # The two versions are alike on the wire.
        grpc.method_handlers_generic_handler(service, {"ServerReflectionInfo": method})
        for service in (reflection.SERVICE_NAME, "grpc.reflection.v1.ServerReflection")
    ]


def _serve(directory: Directory, questions: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
    built_in = {health.SERVICE, reflection.SERVICE_NAME, messages.SERVICE}
    if tf_serving.load_protos():
        built_in.update(tf_serving.SERVICES)
    with reporting_errors(context):
        for question in questions:
            offers = [offer for _, offer in directory.offers(*chosen_model(context))]
            names = built_in.union(*(offer.services for offer in offers))
            pools = _Pools([descriptor_pool.Default(), *(offer.pool for offer in offers), messages.POOL])
            yield from reflection.ReflectionServicer(names, pools).ServerReflectionInfo([question], context)
