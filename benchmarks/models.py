"""The models that servers are given."""

import io
import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from benchmarks.workspace import ROOT, WORKSPACE, Failure, environment

Array: TypeAlias = NDArray[np.float32]
JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
JSON_LINES = "application/jsonlines"


@dataclass(frozen=True)
class Model:
    name: str
    x: Array
    y: Array  # the right answer to `x`
    saved_model: Path | None = None  # None is `x / 2 + 2` in Python
    file: Path | None = None  # what a library has saved
    has_handler: bool = True  # `mms` can also serve a `file` without one
    scripted: bool = False  # behind `input_handler` and `output_handler`
    settings: Mapping[str, object] = field(default_factory=dict)  # for `mms` only

    def copies(self, count: int) -> list[Self]:
        return [replace(self, name=f"{self.name}{index}") for index in range(count)]


def python_model() -> Model:
    x = np.array([1, 2, 5], np.float32)
    return Model("python", x, np.array([2.5, 3, 4.5], np.float32))


def saved_model(name: str) -> Model:
    folder, x, y = _built("build_model", name)
    return Model(name, x, y, folder / "1")


def library_model(name: str) -> Model:
    """Its `x` is one row, or the codes of a text."""
    folder, x, y = _built("build_library_model", name)
    return Model(name, x, y, file=next(folder.glob("model*")))


def _built(builder: str, name: str) -> tuple[Path, Array, Array]:
    """Built on first use, in another process: this one must not share pages with a measured server."""
    folder = WORKSPACE / "models" / name
    if not (folder / "sample.npz").exists():
        command = [sys.executable, "-m", f"benchmarks.{builder}", name, str(folder)]
        build = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
        if build.returncode:
            raise Failure(f"could not build the model {name}: {build.stderr[-500:]}")
    with np.load(folder / "sample.npz") as sample:
        return folder, sample["x"], sample["y"]


def encode(x: Array, content_type: str) -> bytes:
    """The text formats carry the same digits."""
    if content_type == JSON:
        return json.dumps({"instances": x.tolist()}).encode()
    if content_type == JSON_LINES:
        return "".join(f"{json.dumps(row)}\n" for row in x.tolist()).encode()
    if content_type == CSV:
        return "".join(f"{','.join(map(repr, row))}\n" for row in x.reshape(len(x), -1).tolist()).encode()
    np.save(stream := io.BytesIO(), x)
    return stream.getvalue()
