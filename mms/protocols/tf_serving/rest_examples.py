"""The JSON of `:classify` and `:regress`, to and from their protobuf messages."""

from itertools import islice
from typing import Any

import numpy as np
import orjson

from mms.core.errors import InvalidArgument
from mms.core.signature import DEFAULT_SIGNATURE
from mms.core.tfs_routes import Route
from mms.protocols.tf_serving.examples import classify, regress
from mms.protocols.tf_serving.protos import classification_pb2, regression_pb2
from mms.tensors.json_decoding import is_base64, to_bytes, to_tensor
from mms.tensors.json_encoding import to_writable
from mms.tensors.json_parsing import parse, preview
from mms.tensors.json_predict import signature_name
from mms.tensors.model_set import ModelSet

_FEATURE_KINDS = {float: "float_list", int: "int64_list", bool: "int64_list", str: "bytes_list"}


def serve(models: ModelSet, route: Route, body: bytes, deadline: float | None) -> bytes:
    is_classify = route.verb == "classify"
    request = _decode(
        body,
        classification_pb2.ClassificationRequest() if is_classify else regression_pb2.RegressionRequest(),
    )
    servable = models.get(route.name, route.version, route.label)
    if not is_classify:
        regressions = regress(servable, request, deadline).result.regressions
        return orjson.dumps({"results": _floats([each.value for each in regressions])})
    rows = [row.classes for row in classify(servable, request, deadline).result.classifications]
    labels = [entry.label for row in rows for entry in row]
    pairs = zip(labels, _floats([entry.score for row in rows for entry in row]), strict=True)
    return orjson.dumps({"results": [list(islice(pairs, len(row))) for row in rows]})


def _decode(body: bytes, request: Any) -> Any:
    """Fill and return an empty request."""
    document = parse(body)
    request.model_spec.signature_name = _text(signature_name(document) or DEFAULT_SIGNATURE)
    if "context" in document:
        target = request.input.example_list_with_context
        _fill_example(target.context, document["context"])
    else:
        target = request.input.example_list
    if "examples" not in document:
        raise InvalidArgument(
            "When method is classify or regress, key 'examples' is expected and was not found"
        )
    examples = document["examples"]
    if type(examples) is not list or not examples:
        raise InvalidArgument(
            f"'examples' must be a list of at least one example, but got: {preview(examples)}"
        )
    for features in examples:
        _fill_example(target.examples.add(), features)
    return request


def _floats(values: list[float]) -> Any:
    return to_writable(np.array(values, np.float32), exact=True)


def _fill_example(example: Any, features: Any) -> None:
    if type(features) is not dict:
        raise InvalidArgument(f"Example must be JSON object, but got: {preview(features)}")
    for name, value in features.items():
        feature = example.features.feature[_text(name)]
        values = value if type(value) is list else [value]
        kinds = {_kind(item, name) for item in values}
        if len(kinds) > 1:
            raise InvalidArgument(f"Unexpected element type in feature: {name}, which mixes {sorted(kinds)}")
        if "float_list" in kinds:
            feature.float_list.value.extend(to_tensor(values, "float32").tolist())
        elif "int64_list" in kinds:
            feature.int64_list.value.extend(to_tensor(list(map(int, values)), "int64").tolist())
        elif "bytes_list" in kinds:
            feature.bytes_list.value.extend(map(to_bytes, values))


def _kind(value: Any, name: str) -> str:
    kind = _FEATURE_KINDS.get(str if is_base64(value) else type(value))
    if kind is None:
        raise InvalidArgument(
            f"Feature: {name} can only hold numbers, booleans or strings, but got: {preview(value)}"
        )
    return kind


def _text(name: str) -> str:
    """Protobuf's string fields take only valid Unicode."""
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidArgument(f"The name {name} is not valid UTF-8") from None
    return name
