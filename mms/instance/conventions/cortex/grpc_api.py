"""A predictor that serves the methods of its own `.proto`."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from mms.catalog import OWN_GRPC
from mms.core.errors import BadRequest, Code, Error, InvalidArgument, StatusError
from mms.instance import user_code
from mms.instance.conventions.cortex.grpc_context import Context, read_feed
from mms.instance.conventions.cortex.methods import Method
from mms.instance.conventions.cortex.predictor import GRPC_ARGUMENTS, Predictor
from mms.ipc import frames, grpc_calls
from mms.ipc.frames import Header
from mms.ipc.messages import Request, Response
from mms.ipc.plan import InstanceSpec
from mms.tensors.model_set import ModelSet


class GrpcApi:
    def __init__(self, spec: InstanceSpec, models: ModelSet) -> None:
        self._name, class_name = spec.plan.name, spec.plan.options.class_name
        module = _import_generated(spec)
        rpcs = [rpc for service in module.DESCRIPTOR.services_by_name.values() for rpc in service.methods]
        names = [rpc.name for rpc in rpcs]
        if len(module.DESCRIPTOR.services_by_name) != 1 or not rpcs:
            raise Error(f"{module.DESCRIPTOR.name} must define exactly one service, with an RPC")
        if class_name != "Handler":
            if names != ["Predict"]:
                raise Error(f"{class_name} serves one RPC, named Predict, not {', '.join(names)}")
            names = ["predict"]
        predictor = Predictor(spec, models, proto_module=module, entry_points=names).start()
        self._methods: dict[str, tuple[MethodDescriptor, Method]] = {}
        for rpc, name in zip(rpcs, names, strict=True):
            if not (method := predictor.method(name, GRPC_ARGUMENTS)):
                raise Error(f"{class_name} has no method {name}")
            if method.yields and not rpc.server_streaming:
                raise Error(f"{class_name}.{name} yields, but the RPC {rpc.name} returns one message")
            self._methods[f"/{rpc.containing_service.full_name}/{rpc.name}"] = rpc, method

    def __call__(self, request: Request) -> Response:
        if request.operation != OWN_GRPC:
            raise BadRequest(f"Model {self._name} is a gRPC service: call it on the server's --grpc-port.")
        if request.path not in self._methods:
            raise StatusError(Code.UNIMPLEMENTED, f"Model {self._name} does not offer {request.path}.")
        rpc, method = self._methods[request.path]
        ((call, message),) = frames.unpack(request.body)
        # The model's timeout applies to each message of a streamed reply, so only the caller's bounds it.
        context = Context(call, call["until"] if rpc.server_streaming else request.deadline)
        records = _run(rpc, method, call, message, context)
        body = records if rpc.server_streaming else b"".join(records)
        return Response(body, grpc_calls.CONTENT_TYPE, after_response=context.run_callbacks)


def _run(
    rpc: MethodDescriptor, method: Method, call: Header, message: bytes, context: Context
) -> Iterator[bytes]:
    try:
        with contextlib.ExitStack() as stack:
            if rpc.client_streaming:
                feed = stack.enter_context(contextlib.closing(read_feed(call["feed"])))
                payload = (_parse(rpc, each) for each in feed)
            else:
                payload = _parse(rpc, message)
            result = method({"payload": payload, "context": context})
            if not rpc.server_streaming:
                context.raise_for_code()  # With a code, the result may be None.
                result = [result]
            elif hasattr(result, "close"):
                stack.callback(result.close)
            for reply in result:
                yield context.message_record(_serialise(rpc, reply))
            context.raise_for_code()
        code, details = Code.OK, ""
    except Exception as cause:
        error = user_code.as_error(cause)
        code, details = error.code, error.message
    yield context.status_record(code, details)


def _parse(rpc: MethodDescriptor, message: bytes) -> Any:
    try:
        return GetMessageClass(rpc.input_type).FromString(message)
    except DecodeError:
        raise InvalidArgument(f"The request is not a {rpc.input_type.full_name}.") from None


def _serialise(rpc: MethodDescriptor, reply: object) -> bytes:
    if not isinstance(reply, GetMessageClass(rpc.output_type)):
        raise Error(f"{rpc.name} must give a {rpc.output_type.full_name}, not a {type(reply).__name__}")
    return reply.SerializeToString()


def _import_generated(spec: InstanceSpec) -> ModuleType:
    proto, folder = spec.plan.options.proto, spec.paths.instance(spec.id) / "proto"
    for name, source in proto.sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)
    sys.path.insert(0, str(folder))  # It must win over a stale copy in the project.
    return importlib.import_module(proto.module)
