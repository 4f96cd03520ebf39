"""`infer` over HTTP: JSON, which binary tensors may follow."""

from typing import Any

import numpy as np
import orjson

from mms.core.errors import InvalidArgument
from mms.core.signature import Tensor
from mms.ipc.messages import Request, Response
from mms.payloads.media import BYTES
from mms.protocols.open_inference import codec
from mms.protocols.open_inference.datatypes import DATATYPES
from mms.protocols.open_inference.inference import Inference, Input, Output, refuse_shared_memory
from mms.tensors.json_encoding import to_writable
from mms.tensors.json_parsing import parse, preview
from mms.tensors.model_set import ModelSet

LENGTH_HEADER = "inference-header-content-length"


def answer(request: Request, models: ModelSet) -> Response:
    name, body = request.path.split("/")[3], request.body
    length = _json_length(request)
    if is_bare := length == 0 < len(body):
        document: dict[str, Any] = {"parameters": {"binary_data_output": True}}
    elif type(document := _parse(body[:length])) is not dict:
        raise InvalidArgument("The request must be a JSON object with inputs")
    parameters = _parameters(document)
    inference = Inference(models, name, request, parameters)
    inputs = [_bare_input(inference, body)] if is_bare else read_inputs(document, memoryview(body)[length:])
    wanted = [Output(each["name"], _parameters(each)) for each in _tensors(document, "outputs")]
    results = inference.run(inputs, wanted)
    choices = {
        each.name: each.parameters["binary_data"] for each in wanted if "binary_data" in each.parameters
    }
    outputs, blobs = [], []
    for key, tensor in results.items():
        output: dict[str, Any] = {"name": key, "datatype": codec.datatype_of(tensor), "shape": tensor.shape}
        if choices.get(key, parameters.get("binary_data_output")):
            blobs.append(codec.to_bytes(tensor))
            output["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            output |= _as_json(key, tensor)
        outputs.append(output)
    reply = {"model_name": name, "model_version": inference.version, "outputs": outputs}
    if isinstance(request_id := document.get("id"), str):
        reply["id"] = request_id.encode(errors="replace").decode()
    head = orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
    if not blobs:
        return Response(head)
    return Response(b"".join([head, *blobs]), BYTES, headers={LENGTH_HEADER: str(len(head))})


def read_inputs(document: dict[str, Any], binary: memoryview) -> list[Input]:
    inputs, at = [], 0
    for each in _tensors(document, "inputs"):
        name, parameters = each["name"], _parameters(each)
        described = name, each.get("datatype"), each.get("shape")
        if (size := parameters.get("binary_data_size")) is None:
            refuse_shared_memory(name, parameters)
            if "data" not in each:
                raise InvalidArgument(f"Input {name} has neither data nor a binary_data_size")
            tensor = codec.from_values(*described, each["data"])
        elif type(size) is int and 0 <= size <= len(binary) - at:
            tensor = codec.from_bytes(*described, binary[at : (at := at + size)])
        else:
            raise InvalidArgument(
                f"Input {name} has binary_data_size {preview(size)}, but {len(binary) - at} bytes are left"
            )
        inputs.append(Input(name, tensor, parameters))
    if at != len(binary):
        raise InvalidArgument(f"{len(binary) - at} bytes of the request belong to no input")
    return inputs


def values_of(name: str, tensor: Tensor) -> Any:
    """The flat values, for orjson. NaN is written as Python reads it."""
    flat = tensor.ravel()
    if not flat.dtype.hasobject:
        return to_writable(flat, False, with_nan=flat.dtype.kind not in "biu" and not np.isfinite(flat).all())
    try:
        return [each.decode() for each in flat]
    except UnicodeDecodeError:
        raise InvalidArgument(
            f"Output {name} is not text, so JSON cannot hold it. Ask for binary_data"
        ) from None


def _as_json(name: str, tensor: Tensor) -> dict[str, Any]:
    text = {"parameters": {"content_type": "str"}} if tensor.dtype.hasobject else {}
    return {"data": values_of(name, tensor), **text}


def _parse(head: bytes) -> Any:
    """A tensor's keys repeat in the next, so the usual parser's check for repeats would be the slow way."""
    try:
        return orjson.loads(head)
    except ValueError:
        return parse(head)


def _json_length(request: Request) -> int:
    if (text := request.headers.get(LENGTH_HEADER)) is None:
        return len(request.body)
    if not (text.isascii() and text.isdecimal() and len(text) < 19) or int(text) > len(request.body):
        raise InvalidArgument(
            f"Inference-Header-Content-Length is {text!r:.80}, and the body has {len(request.body)} bytes"
        )
    return int(text)


def _bare_input(inference: Inference, body: bytes) -> Input:
    if len(inference.signature.inputs) != 1:
        raise InvalidArgument("Only a model with one input takes a request with no JSON")
    ((name, spec),) = inference.signature.inputs.items()
    if spec.dtype == "string":
        return Input(name, codec.from_values(name, "BYTES", codec.shape_for(1, spec.shape), body), {})
    datatype = DATATYPES.get(spec.dtype, spec.dtype)
    shape = codec.shape_for(len(body) // codec.item_size(datatype), spec.shape)
    return Input(name, codec.from_bytes(name, datatype, shape, body), {})


def _tensors(document: dict[str, Any], key: str) -> list[dict[str, Any]]:
    if type(found := document.get(key) or []) is list:
        for each in found:
            if type(each) is not dict or type(each.get("name")) is not str:
                break
        else:
            return found
    raise InvalidArgument(f"{key} must be a list of objects that each have a name")


def _parameters(owner: dict[str, Any]) -> dict[str, Any]:
    if type(parameters := owner.get("parameters") or {}) is not dict:
        raise InvalidArgument("parameters must be an object")
    return parameters
