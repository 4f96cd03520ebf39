"""The kinds of model. Each looks at files only, runs none of them, and raises Error if they are wrong."""

import dataclasses
from collections.abc import Callable

from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection import cortex, handle, onnx, saved_model, workflow
from mms.loading.tree import numbered_folders

# The first that answers wins, so those that a file or setting names outright come first.
KINDS: tuple[Callable[[Candidate], DetectedModel | None], ...] = (
    workflow.detect,
    handle.detect,
    cortex.detect,
    saved_model.detect,
    onnx.detect,
    handle.detect_plain,
)  # fmt: skip


def detect(candidate: Candidate) -> DetectedModel | None:
    if detected := _first(candidate):
        return detected
    # Code in numbered folders: one process cannot hold two versions of it, so the highest is served.
    if versions := numbered_folders(candidate.root):
        folder = candidate.root / versions[0]
        if detected := _first(dataclasses.replace(candidate, folder=folder, root=folder)):
            return dataclasses.replace(detected, version=str(int(versions[0])))
    return None


def _first(candidate: Candidate) -> DetectedModel | None:
    return next(filter(None, (kind(candidate) for kind in KINDS)), None)
