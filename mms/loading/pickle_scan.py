"""Reads which modules a pickle names, without loading it."""

import contextlib
import re
import zlib
from pathlib import Path

SUFFIXES = (".joblib", ".pkl", ".pickle", ".sav", ".pt", ".pth")
LOADERS = frozenset({"pickle", "joblib", "cloudpickle", "dill", "torch"})

# Classes come before their data. What a later part needs is learned from the first instance.
_HEAD_BYTES = 128 * 1024
# `pickletools` stops at the first array that joblib has written between the opcodes.
_STACK_GLOBAL = re.compile(rb"\x8c.([A-Za-z_][\w.]*)\x94(?:\x8c.[\w.]+\x94|h.)\x93", re.DOTALL)
_GLOBAL = re.compile(rb"c([A-Za-z_][\w.]*)\n[\w.]+\n")
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def modules_in(file: Path) -> list[str]:
    """The list is a hint, and may be incomplete."""
    try:
        with file.open("rb") as opened:
            head = opened.read(_HEAD_BYTES)
    except OSError:
        return []
    with contextlib.suppress(zlib.error):  # joblib compresses on request.
        head = zlib.decompressobj(_ZLIB_OR_GZIP).decompress(head, _HEAD_BYTES)
    names = (each.decode() for each in (*_STACK_GLOBAL.findall(head), *_GLOBAL.findall(head)))
    return [name for name in dict.fromkeys(names) if "__main__" not in name]
