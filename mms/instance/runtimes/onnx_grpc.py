"""TF Serving's Predict messages over an ONNX graph."""

from typing import Any

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.core.signature import DEFAULT_SIGNATURE
from mms.engine import protos, tensor_proto
from mms.instance.runtimes.onnx_graph import Graph


def predict(graph: Graph, version: int, request: Any, deadline: float) -> Any:
    name = request.model_spec.signature_name or DEFAULT_SIGNATURE
    if not (signature := graph.signatures.get(name)):
        raise StatusError(Code.FAILED_PRECONDITION, f'Serving signature key "{name}" not found.')
    # Checked here, because one wrong tensor would fail a whole batch.
    given = {alias: tensor_proto.type_name(each.dtype) for alias, each in sorted(request.inputs.items())}
    if given != (expected := {alias: spec.dtype for alias, spec in signature.inputs.items()}):
        raise InvalidArgument(f"The inputs must be {expected}, not {given}")
    wanted = list(request.output_filter or signature.outputs)
    if len(wanted) != len(signature.outputs.keys() & wanted):
        raise InvalidArgument(f"output_filter may name each of {list(signature.outputs)} once, not {wanted}")
    outputs = graph.run(
        name, {alias: tensor_proto.to_array(request.inputs[alias]) for alias in given}, deadline
    )
    response = protos.predict_pb2.PredictResponse(
        model_spec={"name": request.model_spec.name, "version": {"value": version}, "signature_name": name}
    )
    for alias in wanted:
        tensor_proto.fill(response.outputs[alias], outputs[alias])
    return response
