"""Archives of `torch-model-archiver`, with their YAML configuration."""

import dataclasses
from pathlib import Path
from typing import Any

from mms.catalog import TORCHSERVE
from mms.core.documents import with_values
from mms.core.errors import BadRequest
from mms.core.text import decode_text
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection import handle, manifest
from mms.settings import parsers
from mms.settings.model import MODEL_SETTINGS

_BUILT_IN = ("base_handler", "image_classifier", "image_segmenter", "object_detector", "text_classifier")
_DEFAULTS = {"timeout": 120.0}
_SETTINGS = {
    "minWorkers": "min_worker",
    "maxWorkers": "max_worker",
    "batchSize": "batch_size",
    "maxBatchDelay": "max_batch_delay",
    "responseTimeout": "timeout",
    "startupTimeout": "load_timeout",
    "jobQueueSize": "job_queue_size",
}
# Each of these calls a handler in another way, unless it has one of the values in _OFF.
_UNSUPPORTED = (
    "asyncCommunication",
    "continuousBatching",
    "parallelLevel",
    "parallelType",
    "sequenceBatching",
    "torchrun",
)
_OFF = ("", "none", "false", "0", "1", "{}", "{'nproc-per-node': 1}")


@dataclasses.dataclass(frozen=True)
class TorchServeOptions(handle.HandleOptions):
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    built_in: str | None = None  # This module of the `ts` package is the handler.


def detect(candidate: Candidate) -> DetectedModel | None:
    root = manifest.root_of(candidate.root)
    if not (found := manifest.read(root)):
        return None
    model = found.content["model"]
    if not (found.content.keys() & {"createdOn", "archiverVersion"} or "serializedFile" in model):
        return None
    detected = handle.detect(candidate)
    assert detected
    file = _named_file(root, model, "configFile")
    config, notes = _read_config(file) if file else ({}, [])
    settings = candidate.defaults(_DEFAULTS) | detected.settings | _settings(config, model.get("configFile"))
    if model.get("envelope"):
        settings["envelope"] = MODEL_SETTINGS["envelope"].read(model["envelope"], "the manifest's envelope")
    # These envelopes read only the first request of a batch.
    is_single = str(candidate.settings.envelope or settings.get("envelope")).startswith("kserve")
    if is_single and max(candidate.settings.batch_size, settings.get("batch_size", 1)) > 1:
        notes.append("batching is off, because KServe's envelopes take one request at a time")
    is_built_in = not detected.entry and settings["handler"] in _BUILT_IN
    built_in = f"ts.torch_handler.{settings['handler']}" if is_built_in else None
    return dataclasses.replace(
        detected,
        convention=TORCHSERVE,
        options=TorchServeOptions(found.content, config, built_in),
        requirements=_named_file(root, model, "requirementsFile"),
        imports=("torch", built_in) if built_in else (),
        settings=settings,
        batches_requests=not is_single,
        notes=(*detected.notes, *notes),
    )


def _named_file(root: Path, model: dict[str, Any], key: str) -> Path | None:
    if not model.get(key):
        return None
    if not (file := root / Path(str(model[key])).name).is_file():
        raise BadRequest(f"{manifest.FILE}: model.{key} is {model[key]!r:.80}, which is not in the archive")
    return file


def _read_config(file: Path) -> tuple[dict[str, Any], list[str]]:
    from mms.core.yaml_documents import read_yaml

    try:
        content, repeats = read_yaml(decode_text(file.read_bytes(), file.name, has_comments=True), file.name)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{file.name} is not valid YAML: {error}") from None
    if not isinstance(content, dict | None):
        raise BadRequest(f"{file.name} must hold keys with their values")
    return with_values(content or {}), [f"{file.name}: {each}, and its last value counts" for each in repeats]


def _settings(config: dict[str, Any], file: str) -> dict[str, Any]:
    for key in _UNSUPPORTED:
        if str(config.get(key)).lower() not in _OFF:
            raise BadRequest(f"{file} switches on {key}, a calling convention of TorchServe that mms lacks")
    given = {key: value for key, value in config.items() if key in _SETTINGS and value not in (None, 0)}
    settings = {
        _SETTINGS[key]: MODEL_SETTINGS[_SETTINGS[key]].read(value, f"{key} in {file}")
        for key, value in given.items()
    }
    if config.get("maxBatchDelay") == 0:
        settings["max_batch_delay"] = 0.0
    if settings.get("max_worker", 256) < settings.get("min_worker", 1):
        del settings["max_worker"]
    if config.get("useJobTicket") is True:
        settings["job_queue_size"] = 0
    if str(config.get("deviceType")).lower() == "cpu":
        settings["device"] = "cpu"
    elif config.get("deviceIds"):
        settings["device"] = parsers.checked(parsers.device, config["deviceIds"], f"deviceIds in {file}")
    return settings
