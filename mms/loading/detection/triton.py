"""A model in Triton's layout: numbered folders, beside a `config.pbtxt`."""

import re
from pathlib import Path
from typing import Any

from mms.catalog import ONNX, TENSORFLOW, TORCH, RuntimeSpec
from mms.core.errors import BadRequest
from mms.core.text import decode_text
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection.saved_model import with_script
from mms.loading.tree import list_folder, numbered_folders

_FILE = "config.pbtxt"
_MODEL_FILES = {"model.onnx": ONNX, "model.savedmodel": TENSORFLOW, "model.pt": TORCH}
_BACKENDS = {"onnxruntime": ONNX, "tensorflow": TENSORFLOW, "pytorch": TORCH}
# protobuf cannot skip an unknown field's list unless a colon comes first. Strings and comments match whole.
_BEFORE_LIST = re.compile(r""""(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|#.*|\w+(?P<list>(?=\s*\[))?""")


def detect(candidate: Candidate) -> DetectedModel | None:
    root, refusal = candidate.root, None
    has_config = (root / _FILE).is_file()
    if (
        not has_config
        and sum((root / each / "model.savedmodel").is_dir() for each in numbered_folders(root)) < 2
    ):
        return None
    try:
        config = _read(root / _FILE if has_config else None)
    except BadRequest as error:
        config, refusal = _read(None), error.message
    if config.HasField("sequence_batching"):
        refusal = f"{_FILE} has sequence_batching, and mms keeps no state between requests"
    runtime, versions = _find_versions(root, config)
    if not runtime:
        return None
    kept = _chosen_versions(versions, config.version_policy)
    notes = [f"the Open Inference routes refuse this model: {refusal}"] if refusal else []
    if left_out := versions.keys() - kept.keys():
        notes.append(
            f"the version_policy in {_FILE} leaves out version {', '.join(map(str, sorted(left_out)))}"
        )
    detected = DetectedModel(
        root,
        runtime,
        {candidate.name: kept},
        settings=_settings(config),
        tensor_config=_for_protocol(config, root) | ({"refusal": refusal} if refusal else {}),
        notes=tuple(notes),
    )
    return with_script(detected, root / "code" if (root / "code").is_dir() else None, candidate)


def refuse(candidate: Candidate) -> None:
    """Raises BadRequest for a model of a backend that no runtime stands in for."""
    if (candidate.root / _FILE).is_file():
        config = _read(candidate.root / _FILE)
        if backend := config.platform or config.backend:
            raise BadRequest(
                f"{_FILE} is for Triton's {backend} backend. mms serves {', '.join(_MODEL_FILES)} in"
                " numbered folders, and found none of them"
            )


def _read(file: Path | None) -> Any:
    from google.protobuf import text_format

    from mms.protocols.open_inference.messages import message

    text = decode_text(file.read_bytes(), _FILE, has_comments=True) if file else ""
    text = _BEFORE_LIST.sub(
        lambda found: found[0] if found["list"] is None else f"{found[0]}:", "\n".join(text.splitlines())
    )
    try:
        return text_format.Parse(text, message("ModelConfig")(), allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise BadRequest(f"{_FILE} cannot be read: {error}") from None


def _find_versions(root: Path, config: Any) -> tuple[RuntimeSpec | None, dict[int, str]]:
    backend = (config.backend or config.platform).partition("_")[0]
    folders = [each for each in reversed(numbered_folders(root)) if int(each) < 2**63]
    for usual, runtime in _MODEL_FILES.items():
        if not backend or _BACKENDS.get(backend) is runtime:
            name = Path(config.default_model_filename).name if backend else ""
            paths = {int(each): _model_at(root / each / (name or usual), runtime) for each in folders}
            if versions := {number: str(path) for number, path in paths.items() if path}:
                return runtime, versions
    return None, {}


def _model_at(path: Path, runtime: RuntimeSpec) -> Path | None:
    if runtime is TENSORFLOW:
        return path if list_folder(path).has_graph else None
    return next((each for each in (path, path / "model.onnx") if each.is_file()), None)


def _chosen_versions(versions: dict[int, str], policy: Any) -> dict[int, str]:
    """Without a policy all are loaded, as in any other layout."""
    if policy.HasField("specific"):
        if missing := set(policy.specific.versions) - versions.keys():
            raise BadRequest(
                f"the version_policy in {_FILE} names version {min(missing)}, which is not there"
            )
        return {number: versions[number] for number in sorted(policy.specific.versions)} or versions
    return dict(list(versions.items())[-policy.latest.num_versions :])


def _settings(config: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if config.HasField("dynamic_batching") and config.max_batch_size > 1:
        settings["batch_size"] = min(config.max_batch_size, 65536)
        settings["max_batch_delay"] = min(
            config.dynamic_batching.max_queue_delay_microseconds / 1000, 600_000
        )
    if groups := config.instance_group:
        settings["min_worker"] = min(sum(max(each.count, 1) for each in groups), 256)
        if all(each.kind == each.KIND_CPU for each in groups):
            settings["device"] = "cpu"
    if "TF_SIGNATURE_DEF" in config.parameters:
        settings["signature_name"] = config.parameters["TF_SIGNATURE_DEF"].string_value
    return settings


def _for_protocol(config: Any, root: Path) -> dict[str, Any]:
    """The fields in JSON's form, with numbers as numbers, and each output's labels."""
    from google.protobuf.json_format import MessageToDict

    def tensor(message: Any) -> dict[str, Any]:
        reshape = {"reshape": {"shape": list(message.reshape.shape)}} if message.HasField("reshape") else {}
        return (
            MessageToDict(message, preserving_proto_field_name=True) | {"dims": list(message.dims)} | reshape
        )

    fields = {key: getattr(config, key) for key in ("platform", "backend") if getattr(config, key)}
    if config.HasField("dynamic_batching"):
        fields["dynamic_batching"] = {
            "max_queue_delay_microseconds": config.dynamic_batching.max_queue_delay_microseconds
        }
    files = {each.name: root / Path(each.label_filename).name for each in config.output}
    return fields | {
        "max_batch_size": max(config.max_batch_size, 0),
        "input": [tensor(each) for each in config.input if each.name],
        "output": [tensor(each) for each in config.output if each.name],
        "labels": {
            name: decode_text(file.read_bytes(), file.name).splitlines()
            for name, file in files.items()
            if file.is_file()
        },
    }
