"""Tensors to a TF Serving child over gRPC. Importing this fails if a model pins a clashing protobuf."""

from typing import Any

import grpc

from mms.core.errors import Code, StatusError
from mms.core.signature import Tensors
from mms.core.tfs_routes import Route
from mms.engine import protos, tensor_proto

_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


class GrpcClient:
    def __init__(self, port: int) -> None:
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", _OPTIONS)
        self._stub = protos.prediction_service_pb2_grpc.PredictionServiceStub(channel)

    def predict(self, route: Route, signature_name: str, inputs: Tensors) -> Tensors:
        request = protos.predict_pb2.PredictRequest()
        spec = request.model_spec
        spec.name, spec.signature_name = route.name, signature_name
        if route.version is not None:
            spec.version.value = route.version
        elif route.label is not None:
            spec.version_label = route.label
        for name, tensor in inputs.items():
            tensor_proto.fill(request.inputs[name], tensor, as_content=True)
        response = self.call("Predict", request)
        return {name: tensor_proto.to_array(proto) for name, proto in sorted(response.outputs.items())}

    def call(self, method: str, request: Any) -> Any:
        try:
            return getattr(self._stub, method)(request)
        except grpc.RpcError as error:
            raise StatusError(Code[error.code().name], error.details() or "") from None
