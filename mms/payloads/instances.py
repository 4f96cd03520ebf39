"""A call from the JSON text of each instance."""

import functools
import importlib
from collections.abc import Callable, Iterable, Iterator

from mms.core.errors import Error
from mms.core.signature import Signature
from mms.payloads import text
from mms.payloads.call import Document, Instances, Target


def from_instances(instances: Callable[[], Iterable[str]], target: Target) -> Document | Instances:
    """Values that do not make tensors stay JSON, so that they are refused as TF Serving's JSON is."""
    if signature := tensor_signature(target):
        from mms.payloads import json_blocks

        if call := json_blocks.read(map(str.encode, join_blocks(instances())), signature):
            return call
    key = "instances" if target.verb == "predict" else "examples"
    return Document(f'{{"{key}":[{",".join(join_blocks(instances()))}]}}'.encode())


def tensor_signature(target: Target) -> Signature | None:
    """The signature to type tensors by, or None if the call has to be a Document."""
    if target.verb != "predict" or not _has_numpy():
        return None
    try:
        return target.signature()
    except Error:  # a fault in the body is reported before a missing model
        return None


def join_blocks(instances: Iterable[str]) -> Iterator[str]:
    """Join with commas, about `BLOCK_SIZE` characters at a time."""
    block: list[str] = []
    size = 0
    for instance in instances:
        block.append(instance)
        size += len(instance) + 1
        if size > text.BLOCK_SIZE:
            yield ",".join(block)
            block, size = [], 0
    if block:
        yield ",".join(block)


@functools.cache
def _has_numpy() -> bool:
    try:
        importlib.import_module("mms.payloads.arrays")
    except Exception as error:  # a version clash can raise anything
        print(f"CSV and JSON lines go to the model as JSON, because NumPy cannot be used: {error!r}")
        return False
    return True
