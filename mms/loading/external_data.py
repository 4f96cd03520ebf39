"""The further files in which an ONNX graph keeps its weights."""

import os
import re
from pathlib import Path

from mms.core.units import MIB

_MAX_GRAPH_BYTES = 128 * MIB  # A larger file holds its weights itself.
# In protobuf's encoding, this is the key "location" and the length of its value.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x1f])")


def graph_path(path: Path) -> Path:
    """The data is beside a link in a Hugging Face cache, but beside its target if the link is alone."""
    return path.resolve() if path.is_symlink() and len(os.listdir(path.parent)) == 1 else path


def named_by(graph: Path) -> list[Path]:
    """These need not exist, because an entry of the model's metadata can look the same."""
    if graph.suffix != ".onnx" or graph.stat().st_size > _MAX_GRAPH_BYTES:
        return []
    data = graph.read_bytes()
    found = (data[each.end() : each.end() + _varint(each[1])] for each in _LOCATION.finditer(data))
    names = {Path(os.fsdecode(each)) for each in found if b"\0" not in each}
    return [
        graph.parent / each for each in sorted(names) if not each.is_absolute() and ".." not in each.parts
    ]


def _varint(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data))
