"""The further files in which an ONNX graph keeps its weights."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mms.core.units import MIB

_BLOCK_BYTES = 4 * MIB
_MAX_ENTRY_BYTES = 8192
# In protobuf's encoding, this is the key "location" and the length of its value.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x1f])")


def graph_path(path: Path) -> Path:
    """The data is beside a link in a Hugging Face cache, but beside its target if the link is alone."""
    return path.resolve() if path.is_symlink() and len(os.listdir(path.parent)) == 1 else path


def named_by(graph: Path) -> list[Path]:
    """These need not exist, because an entry of the model's metadata can look the same."""
    names = {Path(os.fsdecode(each)) for each in _locations(graph) if b"\0" not in each}
    return [
        graph.parent / each for each in sorted(names) if not each.is_absolute() and ".." not in each.parts
    ]


def _locations(graph: Path) -> Iterator[bytes]:
    """A large graph may have external data too, so it is read in blocks that overlap."""
    with graph.open("rb") as file:
        for start in range(0, graph.stat().st_size, _BLOCK_BYTES):
            file.seek(start)
            data = file.read(_BLOCK_BYTES + _MAX_ENTRY_BYTES)
            for each in _LOCATION.finditer(data):
                if each.start() < _BLOCK_BYTES:
                    yield data[each.end() : each.end() + _varint(each[1])]


def _varint(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data))
