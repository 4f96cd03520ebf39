"""Handlers of DJL Serving's Python engine, with their `serving.properties`."""

import ast
import dataclasses
import os
from pathlib import Path
from typing import Any

import javaproperties

from mms.catalog import DJL
from mms.core.errors import BadRequest
from mms.core.text import decode_text, require_decoded
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection import handle, scripts
from mms.settings.model import MODEL_SETTINGS

PACKAGE = "djl_python"

_FILE, _ENTRY = "serving.properties", "model.py"
_DEFAULTS = {"timeout": 120.0}
_SETTINGS = {
    "option.predict_timeout": "timeout",
    "option.model_loading_timeout": "load_timeout",
    "minWorkers": "min_worker",
    "maxWorkers": "max_worker",
    "load_on_devices": "device",
    **{each: each for each in ("batch_size", "max_batch_delay", "job_queue_size", "max_idle_time")},
}
_UNSUPPORTED = ("option.rolling_batch", "option.mpi_mode", "option.async_mode")


@dataclasses.dataclass(frozen=True)
class DjlOptions:
    function: str
    properties: dict[str, str]  # The first call gets these.


def detect(candidate: Candidate) -> DetectedModel | None:
    """A handler that the settings name, if it imports DJL's package."""
    file = handle.locate(candidate.own_handler, candidate.root) if candidate.own_handler else None
    if not (file and candidate.own_handler and scripts.imports_package(file, PACKAGE)):
        return None
    properties = _from_environment() | _read(candidate.root)
    return _detected(candidate, file, properties, candidate.own_handler.partition(":")[2])


def detect_last(candidate: Candidate) -> DetectedModel | None:
    """It gives way to a handler of multi-model-server's, which takes two arguments."""
    root = candidate.root
    if candidate.settings.handler or any(_takes_context(root / each) for each in handle.handlers_in(root)):
        return None
    properties = _from_environment() | (own := _read(root))
    entry = properties.get("option.entryPoint", _ENTRY)
    file, engine = handle.locate(entry, root), properties.get("engine", "").lower()
    if file and (engine in ("python", "mpi") or scripts.imports_package(file, PACKAGE)):
        return _detected(candidate, file, properties)
    # The environment is every model's, so it cannot show that this one is DJL's.
    names_model = "option.model_id" in own
    if not (engine in ("python", "mpi") or names_model or scripts.imports_package(root / _ENTRY, PACKAGE)):
        return None
    _refuse_modes(properties)
    place = _place_of("option.entryPoint", properties)
    if entry.startswith(f"{PACKAGE}.") or ("option.model_id" in properties and entry == _ENTRY):
        raise BadRequest(
            f"{place} needs one of DJL's own handlers, such as {PACKAGE}.huggingface, which mms lacks. Add a"
            f" model.py, or remove {_FILE} from a Hugging Face folder to serve it through its pipeline"
        )
    raise BadRequest(f"{place} has the entry point {entry!r:.80}, which is not a file of the model")


def passed_over(candidate: Candidate) -> str | None:
    if scripts.imports_package(candidate.root / _ENTRY, PACKAGE):
        return (
            "ignoring model.py, because the model's file is served as it is; to use it, set handler=model.py"
        )
    return None


def _takes_context(file: Path) -> bool:
    functions = (each for each in scripts.statements(file, b"handle") if isinstance(each, ast.FunctionDef))
    takes_one = any(each.name == "handle" and len(each.args.args) == 1 for each in functions)
    return not (takes_one or scripts.imports_package(file, PACKAGE))


def _from_environment() -> dict[str, str]:
    """A variable such as OPTION_TASK is the default of `option.task`."""
    names = {"OPTION_ENTRYPOINT": "option.entryPoint"}
    variables = ((name, value) for name, value in os.environ.items() if name.startswith("OPTION_") and value)
    return {names.get(name, f"option.{name[7:].lower()}"): value for name, value in variables}


def _read(root: Path) -> dict[str, str]:
    if not (root / _FILE).is_file():
        return {}
    try:
        found = javaproperties.loads(decode_text((root / _FILE).read_bytes(), _FILE, has_comments=True))
    except ValueError as error:
        raise BadRequest(f"{_FILE} cannot be read: {error}") from None
    for key, value in found.items():
        require_decoded(key + value, f"{key}={value}", f"{_FILE}: {key!r:.80}")
    return {key: value.strip() for key, value in found.items()}


def _place_of(key: str, properties: dict[str, str]) -> str:
    variable = key.upper().replace(".", "_")
    is_variable = key.startswith("option.") and os.environ.get(variable) == properties.get(key, False)
    return variable if is_variable else _FILE


def _refuse_modes(properties: dict[str, str]) -> None:
    modes = [key for key in _UNSUPPORTED if properties.get(key, "").lower() not in ("", "false", "disable")]
    if modes := modes + ["engine=MPI"] * (properties.get("engine", "").lower() == "mpi"):
        place = _place_of(modes[0], properties)
        raise BadRequest(f"{place} switches on {modes[0]}, a calling convention of DJL that mms lacks")


def _detected(
    candidate: Candidate, file: Path, properties: dict[str, str], function: str = ""
) -> DetectedModel:
    _refuse_modes(properties)
    settings: dict[str, Any] = {
        ours: MODEL_SETTINGS[ours].read(properties[key], f"{key} in {_place_of(key, properties)}")
        for key, ours in _SETTINGS.items()
        if properties.get(key)
    }
    if settings.get("device") == "*":  # DJL takes the CPU where there is no GPU.
        settings["device"] = "auto"
    options = {key[7:]: value for key, value in properties.items() if key.startswith("option.")}
    detected = handle.with_handler(candidate.root, str(file))
    notes = list(detected.notes)
    if (options.get("model_id") or options.get("s3url", "")).startswith("s3://"):
        notes.append("the handler gets the S3 URL of its weights, because mms does not download them for it")
    return dataclasses.replace(
        detected,
        convention=DJL,
        options=DjlOptions(function or options.get("handler", "handle"), options),
        settings=candidate.defaults(_DEFAULTS) | settings,
        notes=tuple(notes),
    )
