"""`ModelInfer`, from message to message. Outputs are always raw, which every client can read."""

from typing import Any

from google.protobuf.message import DecodeError

from mms.core.errors import InvalidArgument
from mms.ipc import frames, grpc_calls
from mms.ipc.messages import Request, Response
from mms.protocols.open_inference import codec
from mms.protocols.open_inference.inference import Inference, Input, Output, refuse_shared_memory
from mms.protocols.open_inference.messages import message
from mms.tensors.model_set import ModelSet

_REQUEST, _RESPONSE = message("ModelInferRequest"), message("ModelInferResponse")


def answer(request: Request, models: ModelSet) -> Response:
    try:
        call = _REQUEST.FromString(request.body)
    except DecodeError:
        raise InvalidArgument("The message is not a ModelInfer request") from None
    raws = list(call.raw_input_contents) or [None] * len(call.inputs)
    if len(raws) != len(call.inputs):
        raise InvalidArgument(f"The request has {len(call.inputs)} inputs and {len(raws)} raw_input_contents")
    inference = Inference(models, call.model_name, request, _parameters(call))
    inputs = list(map(_input, call.inputs, raws))
    results = inference.run(inputs, [Output(each.name, _parameters(each)) for each in call.outputs])
    reply = _RESPONSE(model_name=call.model_name, model_version=inference.version, id=call.id)
    for name, tensor in results.items():
        reply.outputs.add(name=name, datatype=codec.datatype_of(tensor), shape=tensor.shape)
        reply.raw_output_contents.append(codec.to_bytes(tensor))
    return Response(frames.pack({}, reply.SerializeToString()), grpc_calls.CONTENT_TYPE)


def _input(given: Any, raw: bytes | None) -> Input:
    described, parameters = (given.name, given.datatype, list(given.shape)), _parameters(given)
    refuse_shared_memory(given.name, parameters)
    if raw is not None:
        return Input(given.name, codec.from_bytes(*described, raw), parameters)
    values = [each for _, field in given.contents.ListFields() for each in field]
    return Input(given.name, codec.from_values(*described, values), parameters)


def _parameters(owner: Any) -> dict[str, Any]:
    return {key: value for key, each in owner.parameters.items() for _, value in each.ListFields()}
