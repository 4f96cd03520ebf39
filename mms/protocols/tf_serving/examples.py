"""Classify, regress and multi-inference: the methods whose input is a list of tf.Example."""

from typing import Any

import numpy as np

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensor
from mms.protocols.tf_serving.protos import (
    classification_pb2,
    inference_pb2,
    input_pb2,
    model_pb2,
    regression_pb2,
)
from mms.tensors.model_set import Servable
from mms.tensors.runtime import TfServingNative

CLASSIFY = "tensorflow/serving/classify"
REGRESS = "tensorflow/serving/regress"


def classify(servable: Servable, request: Any, deadline: float | None) -> Any:
    return _answer(CLASSIFY, servable, request, deadline)


def regress(servable: Servable, request: Any, deadline: float | None) -> Any:
    return _answer(REGRESS, servable, request, deadline)


def _answer(method: str, servable: Servable, request: Any, deadline: float | None) -> Any:
    _, response_type, fill = _METHODS[method]
    signature = _signature(servable, request.model_spec, method)
    response = response_type(model_spec=model_spec(servable, signature.name))
    fill(response.result, servable, signature, _serialize(request.input), deadline)
    return response


def model_spec(servable: Servable, signature_name: str) -> model_pb2.ModelSpec:
    """The part of a reply that says which version and signature answered."""
    return model_pb2.ModelSpec(
        name=servable.name, version={"value": servable.version}, signature_name=signature_name
    )


def shared_spec(request: inference_pb2.MultiInferenceRequest) -> model_pb2.ModelSpec:
    """The model that all the tasks of a request name."""
    if not request.tasks:
        raise InvalidArgument("Inference request has no tasks")
    if len({task.model_spec.name for task in request.tasks}) > 1:
        raise InvalidArgument("All ModelSpecs in a MultiInferenceRequest must access the same model name.")
    return request.tasks[0].model_spec


def multi_inference(
    servable: Servable, request: inference_pb2.MultiInferenceRequest, deadline: float | None
) -> inference_pb2.MultiInferenceResponse:
    tasks: dict[str, str] = {}
    for task in request.tasks:
        if task.method_name not in _METHODS:
            raise StatusError(Code.UNIMPLEMENTED, f"Unsupported signature method_name: {task.method_name}")
        name = _signature(servable, task.model_spec, task.method_name).name
        if name in tasks:
            raise InvalidArgument(f"Duplicate evaluation of signature: {name}")
        tasks[name] = task.method_name
    examples = _serialize(request.input)
    response = inference_pb2.MultiInferenceResponse()
    for name, method in tasks.items():
        kind, _, fill = _METHODS[method]
        result = response.results.add(model_spec=model_spec(servable, name))
        fill(getattr(result, f"{kind}_result"), servable, servable.signatures[name], examples, deadline)
    return response


def _signature(servable: Servable, spec: model_pb2.ModelSpec, method: str) -> Signature:
    name = spec.signature_name or DEFAULT_SIGNATURE
    signature = servable.signatures.get(name)
    if signature is None:
        raise InvalidArgument(f"No signature was found with the name: {name}")
    kind, runtime = _METHODS[method][0], servable.runtime
    assert isinstance(runtime, TfServingNative)
    if runtime.checks_methods and (declared := runtime.signature_defs[name]["method_name"]) != method:
        raise InvalidArgument(f"Expected {kind} signature method_name to be {method}. Was: {declared}")
    if len(signature.inputs) != 1:
        raise InvalidArgument(f"Expected one input Tensor, but signature {name} has {len(signature.inputs)}")
    if "inputs" not in signature.inputs:
        raise InvalidArgument(f"No {kind} inputs found in signature {name}: its input must be named 'inputs'")
    return signature


def _serialize(examples: input_pb2.Input) -> Tensor:
    if examples.HasField("example_list_with_context"):
        # Concatenated messages merge, and the example's own features win.
        context = examples.example_list_with_context.context.SerializeToString()
        items = examples.example_list_with_context.examples
    else:
        context, items = b"", examples.example_list.examples
    if not items:
        raise InvalidArgument("Input is empty: it needs at least one example")
    return np.fromiter((context + item.SerializeToString() for item in items), object, len(items))


def _classify(
    result: Any, servable: Servable, signature: Signature, examples: Tensor, deadline: float | None
) -> None:
    wanted = [name for name in ("classes", "scores") if name in signature.outputs]
    if not wanted:
        raise InvalidArgument(
            f"Expected signature {signature.name} to have an output named 'classes' or 'scores'"
        )
    outputs = servable.run(signature.name, {"inputs": examples}, deadline, wanted)
    for name, tensor in outputs.items():
        if tensor.ndim != 2 or len(tensor) != len(examples):
            raise InvalidArgument(
                f"Expected {name} of shape [{len(examples)}, num_classes], got {list(tensor.shape)}"
            )
        if tensor.dtype != (object if name == "classes" else np.float32):
            raise InvalidArgument(f"Expected string classes and float32 scores, got {name} of {tensor.dtype}")
    shape = outputs[wanted[0]].shape
    labels = outputs.get("classes", np.full(shape, b"", object))
    scores = outputs.get("scores", np.zeros(shape))
    if labels.shape != scores.shape:
        raise InvalidArgument(
            f"Tensors class and score should match in dim_size(1): {labels.shape}, {scores.shape}"
        )
    for row_labels, row_scores in zip(labels.tolist(), scores.tolist(), strict=True):
        classes = result.classifications.add().classes
        for label, score in zip(row_labels, row_scores, strict=True):
            classes.add(label=label.decode(errors="replace"), score=score)


def _regress(
    result: Any, servable: Servable, signature: Signature, examples: Tensor, deadline: float | None
) -> None:
    if list(signature.outputs) != ["outputs"]:
        raise InvalidArgument(
            f"No regression outputs found in signature {signature.name}: it needs one, 'outputs'"
        )
    values = servable.run(signature.name, {"inputs": examples}, deadline)["outputs"]
    if values.shape not in ((len(examples),), (len(examples), 1)):
        raise InvalidArgument(
            "Expected output Tensor shape to be either [batch_size] or [batch_size, 1] "
            f"but got {list(values.shape)}"
        )
    if values.dtype != np.float32:
        raise InvalidArgument(f"Expected output Tensor of DT_FLOAT. Got: {values.dtype}")
    for value in values.ravel().tolist():
        result.regressions.add(value=value)


# Each method has its name in messages, its response, and the function that fills in its result.
_METHODS: dict[str, tuple[str, Any, Any]] = {
    CLASSIFY: ("classification", classification_pb2.ClassificationResponse, _classify),
    REGRESS: ("regression", regression_pb2.RegressionResponse, _regress),
}
