"""TF Serving's gRPC methods, from request message to response message, apart from any transport."""

from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.core.signature import DEFAULT_SIGNATURE
from mms.core.tfs_routes import Route
from mms.ipc import frames, grpc_calls
from mms.ipc.messages import Request, Response
from mms.protocols.tf_serving import examples, metadata, protos, tensor_proto
from mms.tensors.model_set import ModelSet, Servable
from mms.tensors.runtime import TfServingNative

REQUESTS = {
    "Predict": protos.predict_pb2.PredictRequest,
    "Classify": protos.classification_pb2.ClassificationRequest,
    "Regress": protos.regression_pb2.RegressionRequest,
    "MultiInference": protos.inference_pb2.MultiInferenceRequest,
    "GetModelMetadata": protos.get_model_metadata_pb2.GetModelMetadataRequest,
    "GetModelStatus": protos.get_model_status_pb2.GetModelStatusRequest,
}
_REPLIES = {
    "Classify": protos.classification_pb2.ClassificationResponse,
    "Regress": protos.regression_pb2.RegressionResponse,
    "MultiInference": protos.inference_pb2.MultiInferenceResponse,
}
_WITH_EXAMPLES = {
    "Classify": examples.classify,
    "Regress": examples.regress,
    "MultiInference": examples.multi_inference,
}


def answer(request: Request, models: ModelSet) -> Response:
    """`request.path` is the method's name."""
    method = request.path
    try:
        message = REQUESTS[method].FromString(request.body)
    except DecodeError:
        raise InvalidArgument(f"The message is not a {method} request") from None
    for each in message.tasks if method == "MultiInference" else [message]:
        if _route(each.model_spec, method).takes_chosen_version:
            each.model_spec.ClearField("version")
            if request.version is not None:
                each.model_spec.version.value = request.version
    reply = serve(models, method, message, request.deadline)
    return Response(frames.pack({}, reply.SerializeToString()), grpc_calls.CONTENT_TYPE)


def serve(
    models: ModelSet, method: str, message: Any, deadline: float | None, as_content: bool = False
) -> Any:
    """The reply to a request of `REQUESTS`. Raises Error."""
    route = _route(
        examples.shared_spec(message) if method == "MultiInference" else message.model_spec, method
    )
    if method == "GetModelStatus":
        if not message.HasField("model_spec"):
            raise InvalidArgument("Missing ModelSpec")
        status = metadata.status(models, route.name, route.version)
        return json_format.ParseDict(status, protos.get_model_status_pb2.GetModelStatusResponse())
    if method == "GetModelMetadata":
        _check_fields(message.metadata_field)
    elif models.child:
        return models.child.grpc(method, message)
    if not route.name:
        raise InvalidArgument("Missing ModelSpec: the request names no model")
    servable = models.get(route.name, route.version, route.label)
    if method == "GetModelMetadata":
        return _metadata(servable)
    if method == "Predict":
        return predict(servable, message, deadline, as_content)
    if not isinstance(servable.runtime, TfServingNative):
        raise InvalidArgument(f"Model {route.name} is {models.noun}, which has Predict but not {method}")
    return _WITH_EXAMPLES[method](servable, message, deadline)


def predict(servable: Servable, request: Any, deadline: float | None, as_content: bool) -> Any:
    name = request.model_spec.signature_name or DEFAULT_SIGNATURE
    if not (signature := servable.signatures.get(name)):
        raise StatusError(Code.FAILED_PRECONDITION, f'Serving signature key "{name}" not found.')
    wanted = list(request.output_filter)
    if len(set(wanted)) < len(wanted):
        raise InvalidArgument(f"duplicate output tensor alias in {wanted}")
    inputs = {}
    for alias, proto in request.inputs.items():
        try:
            inputs[alias] = tensor_proto.to_array(proto)
        except InvalidArgument as error:
            raise InvalidArgument(f"Input {alias}: {error}") from None
        if (spec := signature.inputs.get(alias)) and (
            given := tensor_proto.type_name(proto.dtype)
        ) != spec.dtype:
            raise InvalidArgument(f"Expects input {alias} to be {spec.dtype}, not {given}")
    response = protos.predict_pb2.PredictResponse(model_spec=examples.model_spec(servable, name))
    for alias, array in servable.run(name, inputs, deadline, wanted).items():
        tensor_proto.fill(response.outputs[alias], array, as_content)
    return response


def values_of(method: str, data: bytes) -> dict[str, Any]:
    """What a reply of one of the methods that run a model holds."""
    if method == "Predict":
        outputs = protos.predict_pb2.PredictResponse.FromString(data).outputs
        return {alias: tensor_proto.to_array(each) for alias, each in outputs.items()}
    return json_format.MessageToDict(_REPLIES[method].FromString(data))


def _route(spec: Any, method: str) -> Route:
    version = spec.version.value if spec.HasField("version") else None
    return Route(
        spec.name, version, spec.version_label or None, "status" if method == "GetModelStatus" else "predict"
    )


def _check_fields(fields: list[str]) -> None:
    if not fields:
        raise InvalidArgument("GetModelMetadataRequest must specify at least one metadata_field")
    for field in fields:
        if field != metadata.FIELD:
            raise InvalidArgument(f"Metadata field {field} is not supported")


def _metadata(servable: Servable) -> Any:
    messages, described = (
        protos.get_model_metadata_pb2,
        metadata.describe(servable)["metadata"][metadata.FIELD],
    )
    response = messages.GetModelMetadataResponse(model_spec=examples.model_spec(servable, ""))
    signatures = json_format.ParseDict(described, messages.SignatureDefMap(), ignore_unknown_fields=True)
    response.metadata[metadata.FIELD].Pack(signatures)
    return response
