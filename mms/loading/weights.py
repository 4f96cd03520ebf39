"""The least memory that a model needs, judged by its files.

A guess that is too high would refuse a model that works. So of the files beside a handler, which may be
checkpoints or the same weights in several formats, only the largest set of shards counts.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mms.catalog import MODEL_SUFFIXES, TEXT_SUFFIXES
from mms.core.units import MIB
from mms.loading import external_data
from mms.loading.detected import DetectedModel
from mms.loading.tree import walk

WEIGHT_SUFFIXES = (
    *(".pt", ".pth", "model.bin", ".safetensors", ".ckpt", ".gguf", ".h5", ".keras", ".params"),
    *(each for each in MODEL_SUFFIXES if each not in TEXT_SUFFIXES),
)
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+")
_MAX_SEARCHED_BYTES = 128 * MIB  # A larger graph usually holds its weights itself.


def weight_bytes(detected: DetectedModel) -> int:
    """The size of the files that must fit in memory. This blocks on the disk."""
    if not detected.servables:
        return _largest_set(detected.root)
    versions = [Path(each) for paths in detected.servables.values() for each in paths.values()]
    if detected.runtime.marker:
        return sum(map(_largest_set, versions))
    return sum(_size(file) for each in versions for file in _files_of(each))


def _largest_set(top: Path) -> int:
    sets: Counter[Path] = Counter()
    for folder, listing in walk(top)[0].items():
        for name in listing.files:
            if (whole := _SHARD.sub("", name)).endswith(WEIGHT_SUFFIXES):
                sets[folder / whole] += _size(folder / name)
    return max(sets.values(), default=0)


def _files_of(version: Path) -> Iterator[Path]:
    yield from (version, version / "saved_model.pb", *version.glob("variables/*"))
    if version.is_file() and _size(version) <= _MAX_SEARCHED_BYTES:
        yield from external_data.named_by(external_data.graph_path(version))


def _size(file: Path) -> int:
    return file.stat().st_size if os.path.isfile(file) else 0
