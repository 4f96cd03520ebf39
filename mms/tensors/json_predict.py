"""The inputs in the body of a `:predict` request."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mms.core.errors import InvalidArgument, StatusError
from mms.core.signature import TABLE_INPUT, Signature, Tensors
from mms.tensors import tables
from mms.tensors.json_decoding import element_error, is_base64, stack_rows, to_tensor
from mms.tensors.json_parsing import parse, parse_packed, preview

_PACKED_FROM_BYTES = 4096  # Below this, setting up simdjson costs more than it saves.


def decode_body(body: bytes, find: Callable[[str], Signature]) -> tuple[dict[str, Any], Signature, Tensors]:
    """The parsed request, the signature that it names, and its inputs.

    `find` is a callback because TF Serving reports a fault in the JSON before a missing model.
    """
    packed = parse_packed(body) if len(body) >= _PACKED_FROM_BYTES else None
    request = packed or parse(body)
    signature = find(signature_name(request))
    try:
        return request, signature, decode_inputs(request, signature)
    except StatusError:
        if not packed:
            raise
    # Packing forgets which numbers were integer literals, and messages should quote the request.
    return request, signature, decode_inputs(parse(body), signature)


def signature_name(request: Any) -> str:
    """The signature that a parsed request names, or "". Checks that the request is an object."""
    if type(request) is not dict:
        raise InvalidArgument(f"JSON Value: {preview(request)} Is not object")
    name = request.get("signature_name", "")
    if type(name) is not str:
        raise InvalidArgument("'signature_name' key must be a string value.")
    return name


def decode_inputs(request: dict[str, Any], signature: Signature, first_row: int = 0) -> Tensors:
    """Messages number the instances from `first_row`."""
    if signature.columns is not None and signature.is_for_invoke:
        return _decode_table(request, signature)
    if not signature.inputs:
        raise InvalidArgument(f"Failed to get input map for signature: {signature.name}")
    if "instances" in request:
        if "inputs" in request:
            raise InvalidArgument(
                "Not formatted correctly: only one of 'inputs' and 'instances' may be given"
            )
        return _decode_rows(request["instances"], signature, first_row)
    if "inputs" in request:
        return _decode_columns(request["inputs"], signature)
    raise InvalidArgument("Missing 'inputs' or 'instances' key")


def _decode_table(request: dict[str, Any], signature: Signature) -> Tensors:
    rows, spec = request.get("instances"), signature.inputs.get(TABLE_INPUT)
    if spec and spec.dtype == "float64" and len(request) == 1 and rows is not None:
        with contextlib.suppress(StatusError):  # Most requests are plain rows of numbers.
            if (matrix := to_tensor(rows, "float64", by_value=True)).size and spec.shape == (
                -1,
                *matrix.shape[1:],
            ):
                return {TABLE_INPUT: matrix}
    return tables.to_tensors(tables.from_json(request), signature)


def _decode_rows(instances: Any, signature: Signature, first_row: int) -> Tensors:
    specs, by_value = signature.inputs, signature.is_for_invoke
    if type(instances) not in (list, np.ndarray):
        raise InvalidArgument("Expecting 'instances' to be an list/array")
    if not len(instances):
        raise InvalidArgument("No values in 'instances' array")
    if not has_names(instances[0]):
        if len(specs) > 1:
            raise InvalidArgument(
                f"instances is a plain list, but expecting objects with the keys: {_names(specs)}"
            )
        return {
            name: stack_rows(instances, None, spec.dtype, first_row, by_value) for name, spec in specs.items()
        }
    signature = signature.including(instances[0])
    specs = signature.inputs
    for index, instance in enumerate(instances, first_row):
        if type(instance) is not dict:
            raise InvalidArgument(
                f"Expecting object but got: {preview(instance)} at element: {index} of 'instances'"
            )
        if instance.keys() != specs.keys():
            _check_keys(instance, index, signature)
    return {
        name: stack_rows([row[name] for row in instances], name, spec.dtype, first_row, by_value)
        for name, spec in specs.items()
    }


def _check_keys(instance: dict[str, Any], index: int, signature: Signature) -> None:
    unknown = next((name for name in instance if name not in signature.inputs), None)
    if signature.inputs.keys() <= instance.keys() and signature.ignores(
        instance.keys() - signature.inputs.keys()
    ):
        return
    if unknown is not None and unknown not in signature.optional:
        cause = InvalidArgument(f"JSON object: does not have named input: {unknown}")
        raise element_error(index, unknown, cause)
    raise InvalidArgument(
        f"Failed to process element: {index} of 'instances' list. "
        f"JSON object: keys must be equal to: {_names(signature.inputs)}"
    )


def _decode_columns(inputs: Any, signature: Signature) -> Tensors:
    specs = signature.inputs
    if not has_names(inputs):
        if len(specs) > 1:
            raise InvalidArgument(
                f"inputs is a plain value/list, but expecting an object with: {_names(specs)}"
            )
        inputs = dict.fromkeys(specs, inputs)
    elif signature.optional:
        specs = (signature := signature.including(inputs)).inputs
        if signature.is_for_invoke and not signature.ignores(others := inputs.keys() - specs.keys()):
            raise InvalidArgument(f"JSON object: does not have named input: {min(others)}")
    for name in specs:
        if name not in inputs:
            raise InvalidArgument(f"Missing named input: {name} in 'inputs' object.")
    return {
        name: to_tensor(inputs[name], spec.dtype, signature.is_for_invoke) for name, spec in specs.items()
    }


def has_names(value: Any) -> bool:
    return type(value) is dict and not is_base64(value)


def _names(specs: Mapping[str, object]) -> str:
    return ", ".join(sorted(specs))
