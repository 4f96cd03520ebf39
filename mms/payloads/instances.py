"""A call from Python values, which are typed and refused by the rules of TF Serving's JSON."""

import base64
import functools
import importlib
import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from mms.core.errors import Error
from mms.core.signature import Batch, Signature
from mms.payloads import shapes
from mms.payloads.call import Call, Document, Target

BLOCK_VALUES = 16_384  # About this many values are Python objects at a time.


def from_request(request: dict[str, Any], target: Target) -> Call:
    """`request` is what TF Serving's JSON would parse to, but its strings may also be bytes."""
    if signature := tensor_signature(target):
        from mms.tensors.json_predict import decode_inputs

        return Batch(decode_inputs(request, signature), "instances" in request)
    encoder = json.JSONEncoder(default=lambda data: {"b64": base64.b64encode(data).decode()})
    return Document(encoder.encode(request).encode())


def from_blocks(blocks: Iterator[list[Any]], target: Target) -> Call:
    """Each block lists some instances. Only one block at a time is held as Python objects."""
    if not (signature := tensor_signature(target)):
        return from_request({target.list_key: list(chain.from_iterable(blocks))}, target)
    from mms.payloads.arrays import concatenate
    from mms.tensors.json_predict import decode_inputs

    if signature.columns is not None:  # A record may lack a key that only a later block has.
        return from_request({"instances": list(chain.from_iterable(blocks))}, target)
    head: list[Any] = []
    parts, count = [], 0
    for block in chain([next(blocks, [])], blocks):
        try:
            # The first instance goes with every block, because the others must match it.
            tensors = decode_inputs({"instances": head + block}, signature, count - len(head))
        except Error as error:
            count += len(block) + sum(map(len, blocks))
            raise shapes.explained(error, _shapes(head + block, count, signature), signature) from None
        parts.append({name: tensor[len(head) :] for name, tensor in tensors.items()})
        head, count = head or block[:1], count + len(block)
    return Batch(concatenate(parts), by_rows=True)


def in_blocks(instances: Iterable[Any], values_in_each: int) -> Iterator[list[Any]]:
    rest = iter(instances)
    return iter(lambda: list(islice(rest, 1 + BLOCK_VALUES // values_in_each)), [])


def tensor_signature(target: Target) -> Signature | None:
    """The signature to type tensors by, or None if the call has to be a Document."""
    if target.verb != "predict" or not has_numpy():
        return None
    try:
        return target.signature()
    except Error:  # A fault in the body is reported before a missing model.
        return None


@functools.cache
def has_numpy() -> bool:
    try:
        importlib.import_module("mms.payloads.arrays")
    except Exception as error:  # A version clash can raise anything.
        print(f"Payloads go to the model as JSON, because NumPy cannot be used: {error!r}")
        return False
    return True


def _shapes(instances: list[Any], count: int, signature: Signature) -> dict[str, tuple[int, ...]]:
    first = instances[0] if instances else {}
    if type(first) is not dict:
        first = dict.fromkeys(signature.inputs, first) if len(signature.inputs) == 1 else {}
    return {name: (count, *shapes.shape_of(value)) for name, value in first.items()}
