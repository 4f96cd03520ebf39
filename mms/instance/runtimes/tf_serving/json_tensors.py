"""Tensors to a TF Serving child as JSON, for when gRPC cannot be imported."""

import orjson

from mms.core.signature import Signature, Tensors
from mms.tensors.json_decoding import to_tensor
from mms.tensors.json_encoding import to_writable
from mms.tensors.json_parsing import parse


def write_request(signature: str, inputs: Tensors) -> bytes:
    # The suffix asks for base64, which carries any bytes.
    values = {name: to_writable(tensor, exact=True, name="_bytes") for name, tensor in inputs.items()}
    return orjson.dumps({"signature_name": signature, "inputs": values}, option=orjson.OPT_SERIALIZE_NUMPY)


def read_reply(signature: Signature, reply: bytes) -> Tensors:
    values = parse(reply)["outputs"]
    if len(signature.outputs) == 1:
        values = dict.fromkeys(signature.outputs, values)
    return {name: to_tensor(values[name], spec.dtype) for name, spec in signature.outputs.items()}
