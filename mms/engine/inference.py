"""Predict and metadata, from request message to response message."""

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.core.signature import DEFAULT_SIGNATURE
from mms.engine import tensor_proto
from mms.engine.protos import get_model_metadata_pb2, model_pb2, predict_pb2
from mms.engine.servable import Servable

METADATA_FIELD = "signature_def"


def describe(spec: model_pb2.ModelSpec, servable: Servable, signature_name: str = "") -> None:
    """Say in a reply's model_spec what answered."""
    spec.name = servable.name
    spec.version.value = servable.version
    spec.signature_name = signature_name


def predict(
    servable: Servable,
    request: predict_pb2.PredictRequest,
    deadline: float | None,
    *,
    as_content: bool = False,
) -> predict_pb2.PredictResponse:
    name = request.model_spec.signature_name or DEFAULT_SIGNATURE
    if name not in servable.signatures:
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
    response = predict_pb2.PredictResponse()
    for alias, array in servable.run(name, inputs, deadline, wanted).items():
        tensor_proto.fill(response.outputs[alias], array, as_content)
    describe(response.model_spec, servable, name)
    return response


def metadata(servable: Servable) -> get_model_metadata_pb2.GetModelMetadataResponse:
    response = get_model_metadata_pb2.GetModelMetadataResponse()
    describe(response.model_spec, servable)
    response.metadata[METADATA_FIELD].Pack(servable.definitions)
    return response
