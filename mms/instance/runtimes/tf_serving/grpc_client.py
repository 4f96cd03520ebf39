"""Tensors to a TF Serving child over gRPC. Importing this fails if a model pins a clashing protobuf."""

from typing import Any

import grpc

from mms.core.errors import Code, StatusError
from mms.core.signature import Tensors
from mms.core.tfs_routes import Route
from mms.protocols.tf_serving import protos, tensor_proto

_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


class GrpcClient:
    def __init__(self, port: int) -> None:
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", _OPTIONS)
        self._stub = protos.prediction_service_pb2_grpc.PredictionServiceStub(channel)

    def call(self, method: str, request: Any) -> Any:
        try:
            return getattr(self._stub, method)(request)
        except grpc.RpcError as error:
            raise StatusError(Code[error.code().name], error.details() or "") from None


def write_request(route: Route, signature: str, inputs: Tensors) -> Any:
    spec = {"name": route.name, "version": {"value": route.version}, "signature_name": signature}
    request = protos.predict_pb2.PredictRequest(model_spec=spec)
    for name, tensor in inputs.items():
        tensor_proto.fill(request.inputs[name], tensor, as_content=True)
    return request


def read_reply(reply: Any) -> Tensors:
    return {name: tensor_proto.to_array(proto) for name, proto in reply.outputs.items()}
