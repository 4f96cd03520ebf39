"""Blocks of lines for the quick readers."""

from collections.abc import Iterator

import numpy as np

from mms.payloads.text import split_blocks

_LF, _CR = b"\n\r"
_LINES_TO_COMMAS = bytes.maketrans(b"\n", b",")


def line_blocks(text: str, start: int = 0) -> Iterator[bytes]:
    """UTF-8 with no empty lines. LF or CRLF separates the lines of a block, and nothing follows the last."""
    for piece in split_blocks(text, start):
        block = piece.encode().strip(b" \r\n")
        if _has_odd_breaks(block):
            block = b"\n".join(filter(None, block.splitlines()))
        if block:
            yield block


def join_lines(block: bytes) -> bytes:
    """Put commas between the lines. `replace` costs by the line, and `translate` by the byte."""
    has_short_lines = block.count(b"\n", 0, 256) > 16
    return block.translate(_LINES_TO_COMMAS) if has_short_lines else block.replace(b"\n", b",")


def _has_odd_breaks(block: bytes) -> bool:
    """Whether there is an empty line or a lone CR. NumPy finds a pair of bytes sooner than `bytes` does."""
    if _LF not in block:
        return _CR in block
    codes = np.frombuffer(block, np.uint8)
    feeds = codes == _LF
    if _CR not in block:
        return bool((feeds[:-1] & feeds[1:]).any())
    returns = codes == _CR
    return bool((feeds[:-1] & (feeds | returns)[1:]).any() or (returns[:-1] & ~feeds[1:]).any())
