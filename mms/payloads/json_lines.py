"""The quick reader of JSON with one value on each line.

It gives up on any doubt. The general reader, in `json_text`, defines the behaviour and the messages.
"""

import re
from collections.abc import Callable

import numpy as np

from mms.core.errors import StatusError
from mms.core.signature import Batch, Signature
from mms.payloads.arrays import concatenate
from mms.payloads.call import REQUEST_KEYS
from mms.payloads.lines import join_lines, line_blocks
from mms.tensors.json_parsing import DEPTH_STEPS, parse_packed
from mms.tensors.json_predict import decode_body, decode_inputs, has_names

_REQUEST_START = re.compile(r'\s*(\{ *"instances" *: *\[)')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))


def read(text: str, signature: Signature) -> Batch | None:
    """`text` must have two lines or more, because a lone value has other readings."""
    request = _REQUEST_START.match(text)
    parts, forms = [], set()
    try:
        for block in line_blocks(text):
            if request:
                block = _unwrap(block, request[1].encode())
            elif b"{" in block and not REQUEST_KEYS.isdisjoint(signature.inputs):
                return None  # Such a record is a request.
            lines = _count_breaks(block) + 1
            if _has_odd_constant(block) or not _has_whole_values(block, lines):
                return None
            parsed, _, tensors = decode_body(b'{"instances":[%b]}' % join_lines(block), lambda _: signature)
            if not request and len(parsed["instances"]) != lines:  # Some line has commas between values.
                return None
            parts.append(tensors)
            forms.add(
                (has_names(parsed["instances"][0]), *((key, each.shape[1:]) for key, each in tensors.items()))
            )
    except (StatusError, ValueError):
        return None
    return Batch(concatenate(parts), by_rows=True) if len(forms) == 1 else None


def read_list(text: str, signature: Signature, is_batch: Callable[[tuple[int, ...]], bool]) -> Batch | None:
    """A lone list of numbers. `is_batch` tells from its shape whether it lists instances or is one."""
    packed = parse_packed(b'{"list":%b}' % text.encode())
    if not packed or len(packed) > 1 or type(numbers := packed["list"]) is not np.ndarray:
        return None
    try:
        rows = numbers if is_batch(numbers.shape) else numbers.reshape(1, *numbers.shape)
        return Batch(decode_inputs({"instances": rows}, signature), by_rows=True)
    except (StatusError, ValueError):  # NumPy refuses too many dimensions.
        return None


def _unwrap(block: bytes, opening: bytes) -> bytes:
    """What is inside the list on each line."""
    joint = (b"]}\r\n" if b"\r" in block else b"]}\n") + opening
    inside = block[len(opening) : -2]
    lines = inside.replace(joint, b"\n")
    every_line = len(inside) - len(lines) == _count_breaks(lines) * (len(joint) - 1)
    if not (every_line and block.startswith(opening) and block.endswith(b"]}")):
        raise ValueError("some line is not such a request")
    return lines


def _has_odd_constant(block: bytes) -> bool:
    """TF Serving's parser takes `Inf` and `-NaN`, and the general reader does not."""
    if b"I" in block and block.count(b"Inf") != block.count(b"Infinity"):
        return True
    return b"N" in block and b"-NaN" in block


def _has_whole_values(block: bytes, lines: int) -> bool:
    """Whether every string, list and object ends on the line where it starts."""
    if not any(character in block for character in b'[]{}"'):
        return True
    if b"\\" in block:
        block = block.replace(b"\\\\", b"").replace(b'\\"', b"")
    if len(block) > 64 * lines:  # NumPy drops long runs of numbers sooner than `translate` does.
        codes = np.frombuffer(block, np.uint8)
        block = codes[(codes > ord("9")) | (codes == ord('"')) | (codes == ord("\n"))].tobytes()
    outline = block.translate(None, _NOT_STRUCTURE) + b"\n"
    first = outline[: outline.index(b"\n") + 1]
    if len(outline) == len(first) * lines and outline == first * lines:
        outline, lines = first, 1
    outline = b"".join(outline.replace(b'""', b"").split(b'"')[::2])
    depths = np.frombuffer(outline.translate(DEPTH_STEPS), np.int8).cumsum(dtype=np.int8)
    at_ends = depths[np.frombuffer(outline, np.uint8) == ord("\n")]
    # The depth of too deep a value wraps below 0.
    return len(at_ends) == lines and not at_ends.any() and depths.min() >= 0


def _count_breaks(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
