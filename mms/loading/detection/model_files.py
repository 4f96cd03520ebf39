"""Models that are one file each, such as ONNX's, with or without SageMaker's `inference.py`."""

from collections.abc import Iterable
from pathlib import Path

from mms.catalog import RuntimeSpec
from mms.core.errors import BadRequest
from mms.loading import layout
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection.saved_model import with_script
from mms.loading.tree import walk


def detect(candidate: Candidate, runtime: RuntimeSpec) -> DetectedModel | None:
    root, suffixes = candidate.root, runtime.suffixes
    listings = walk(root)[0].items()
    files = [path / name for path, listing in listings for name in listing.files if name.endswith(suffixes)]
    if not files:
        return None
    usual = f"model{files[0].suffix}"
    # Hugging Face keeps quantised variants beside the model itself.
    chosen = [file for file in files if file.name == usual or file.with_name(usual) not in files]
    versions = versions_of(chosen)
    if not versions:
        raise BadRequest(
            f"ambiguous layout: found {show(files, root)}; expected one {files[0].suffix} file, one called "
            f"{usual} beside the others, or VERSION/{usual}. A file's own path also loads"
        )
    found = layout.survey(candidate.folder, candidate.name, candidate.single_model)
    notes = list(found.warnings)
    if ignored := [file for file in files if file not in chosen]:
        notes.append(f"ignoring {show(ignored, root)}; serving {show(chosen, root)}")
    detected = DetectedModel(found.root, runtime, {candidate.name: versions}, notes=tuple(notes))
    return with_script(detected, found.code, candidate)


def versions_of(files: list[Path]) -> dict[int, str] | None:
    if all(file.parent.name.isdecimal() and file.parent.parent == files[0].parent.parent for file in files):
        numbered = {int(file.parent.name): str(file) for file in files}
        if len(numbered) == len(files) and max(numbered) < 2**63:
            return dict(sorted(numbered.items()))
    return {1: str(files[0])} if len(files) == 1 else None


def show(files: Iterable[Path], root: Path) -> str:
    return ", ".join(str(file.relative_to(root)) for file in files)
