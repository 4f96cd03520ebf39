"""Tensors from the JSON text of instances, a block at a time, so that few Python objects exist at once."""

from collections.abc import Iterable

import numpy as np

from mms.core.errors import StatusError
from mms.core.signature import Signature, Tensors
from mms.payloads.call import Instances
from mms.tensors.json_decoding import is_base64
from mms.tensors.json_parsing import parse, parse_packed
from mms.tensors.json_predict import decode_inputs

_PACKED_FROM_BYTES = 4096  # below this, setting up simdjson costs more than it saves


def read(blocks: Iterable[bytes], signature: Signature) -> Instances | None:
    """Each block holds instances with commas between them. None if they do not make the model's inputs."""
    parts: list[Tensors] = []
    forms = set()
    for block in blocks:
        try:
            tensors, is_named = _read_block(b'{"instances":[%b]}' % block, signature)
        except StatusError:
            return None
        parts.append(tensors)
        forms.add((is_named, *(tensor.shape[1:] for tensor in tensors.values())))
    if len(forms) != 1:
        return None
    if len(parts) == 1:
        return Instances(parts[0])
    return Instances({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _read_block(body: bytes, signature: Signature) -> tuple[Tensors, bool]:
    packed = parse_packed(body) if len(body) >= _PACKED_FROM_BYTES else None
    request = packed or parse(body)
    try:
        tensors = decode_inputs(request, signature)
    except StatusError:
        if not packed:
            raise
        tensors = decode_inputs(parse(body), signature)  # packing makes floats of the largest integers
    first = request["instances"][0]
    return tensors, type(first) is dict and not is_base64(first)
