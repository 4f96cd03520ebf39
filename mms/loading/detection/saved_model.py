"""TensorFlow SavedModels, with or without SageMaker's `inference.py`."""

import dataclasses
from pathlib import Path

from mms.catalog import NO_CODE, SAGEMAKER_TF, RuntimeSpec
from mms.core.errors import BadRequest
from mms.loading import layout
from mms.loading.detected import Candidate, DetectedModel

_SCRIPT = "inference.py"


def detect(candidate: Candidate, runtime: RuntimeSpec) -> DetectedModel | None:
    found = layout.survey(candidate.folder, candidate.name, candidate.single_model)
    if not found.servables:
        return None
    names, notes = sorted(found.servables), list(found.warnings)
    wanted = candidate.default_model
    if wanted and wanted not in names:
        raise BadRequest(f"the default model {wanted} was not found; the models are {', '.join(names)}")
    if not wanted and len(names) > 1:
        notes.append(f"{names[0]} is the default model, as the first of {', '.join(names)}")
    detected = DetectedModel(
        found.root, runtime, found.servables, name=wanted or names[0], notes=tuple(notes)
    )
    return with_script(detected, found.code, candidate)


def with_script(detected: DetectedModel, own: Path | None, candidate: Candidate) -> DetectedModel:
    """Add the model's own script, else the universal one, and the folders whose dependencies count."""
    if not own and (customary := Path("/opt/ml/models", candidate.name, "model/code")).is_dir():
        own = customary
    folders = [own] if own else []
    if candidate.universal_code and not (own and (own / _SCRIPT).is_file()):
        folders.append(candidate.universal_code)
    script = next((each / _SCRIPT for each in folders if (each / _SCRIPT).is_file()), None)
    return dataclasses.replace(
        detected, code=tuple(folders), entry=script, convention=SAGEMAKER_TF if script else NO_CODE
    )
