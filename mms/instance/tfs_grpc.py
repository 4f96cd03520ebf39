"""TF Serving's gRPC methods over any runtime, for calls that come through the public port."""

import dataclasses
from typing import Any

import orjson
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from mms.core.errors import InvalidArgument, StatusError
from mms.core.tfs_routes import Route, parse_route
from mms.engine import protos
from mms.ipc import grpc_calls
from mms.ipc.messages import Request, Response
from mms.tensors.runtime import Runtime

_REQUESTS = {
    "Predict": protos.predict_pb2.PredictRequest,
    "Classify": protos.classification_pb2.ClassificationRequest,
    "Regress": protos.regression_pb2.RegressionRequest,
    "MultiInference": protos.inference_pb2.MultiInferenceRequest,
    "GetModelMetadata": protos.get_model_metadata_pb2.GetModelMetadataRequest,
    "GetModelStatus": protos.get_model_status_pb2.GetModelStatusRequest,
}
_FIELD = "signature_def"


def answer(runtime: Runtime, request: Request) -> Response:
    """`request.path` is the method's name. A StatusError goes in the body, which keeps its code."""
    try:
        reply = _run(runtime, request)
    except StatusError as error:
        return Response(
            grpc_calls.pack_status(error.code, error.message), grpc_calls.CONTENT_TYPE, error.status
        )
    return Response(grpc_calls.pack({}, reply.SerializeToString()), grpc_calls.CONTENT_TYPE)


def _run(runtime: Runtime, request: Request) -> Any:
    method, route = request.path, parse_route("POST", request.tfs_path)
    try:
        message = _REQUESTS[method].FromString(request.body)
    except DecodeError:
        raise InvalidArgument(f"The message is not a {method} request") from None
    if method == "GetModelStatus":
        status = runtime.rest(dataclasses.replace(route, verb="status"), b"", request.deadline)
        return json_format.Parse(status, protos.get_model_status_pb2.GetModelStatusResponse())
    if method == "GetModelMetadata":
        if set(message.metadata_field) != {_FIELD}:
            raise InvalidArgument(f"metadata_field must be {_FIELD}")
        return _metadata(runtime, route, request.deadline)
    if route.version is None:  # a version in the message has named this load, not a folder in it
        for each in message.tasks if method == "MultiInference" else [message]:
            each.model_spec.ClearField("version")
    return runtime.infer(route, method, message, request.deadline)


def _metadata(runtime: Runtime, route: Route, deadline: float) -> Any:
    described = orjson.loads(runtime.rest(dataclasses.replace(route, verb="metadata"), b"", deadline))
    signatures = protos.get_model_metadata_pb2.SignatureDefMap()
    json_format.ParseDict(described["metadata"][_FIELD], signatures, ignore_unknown_fields=True)
    response = protos.get_model_metadata_pb2.GetModelMetadataResponse()
    json_format.ParseDict(described["model_spec"], response.model_spec)
    response.metadata[_FIELD].Pack(signatures)
    return response
