"""Cortex projects: a `cortex.yaml`, or a `predictor.py` alone."""

import dataclasses
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mms import sources
from mms.catalog import CORTEX, TENSORFLOW, RuntimeSpec
from mms.core import logs
from mms.core.documents import Scalar, with_values
from mms.core.errors import BadRequest, Forbidden
from mms.core.names import NAME
from mms.core.text import decode_text
from mms.core.yaml_documents import read_yaml
from mms.loading import layout
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection.cortex_options import CortexOptions, Models
from mms.loading.detection.cortex_proto import compile_proto
from mms.loading.tree import list_folder
from mms.settings.parsers import Parser, checked, choice, integer, text

T = TypeVar("T")

_MANIFESTS = ("cortex.yaml", "cortex.yml")
_SCRIPT = "predictor.py"
_FIELDS = (
    *("type", "path", "config", "env", "python_path", "log_level", "protobuf_path"),
    *("processes_per_replica", "threads_per_process", "server_side_batching"),
    *("models", "multi_model_reloading", "dependencies"),
    *("model_path", "model", "signature_key"),  # Cortex 0.24 and earlier have these.
)
_IGNORED_FIELDS = ("image", "tensorflow_serving_image", "shm_size")
_IGNORED_FILES = ("conda-packages.txt", "dependencies.sh", ".env")
_SOURCES = ("path", "paths", "dir")
_PATH_SPELLINGS = ("path", "model_path", "model")  # The newest comes first.
_UNSERVED_KINDS = {
    "asyncapi": "Serve it as a RealtimeAPI, or send its work as a batch job",
    "taskapi": "Run the task's script yourself",
    "trafficsplitter": "Load its APIs as versions of one model, and set version_policy",
    "apisplitter": "Load its APIs as versions of one model, and set version_policy",
}
# YAML 1.1 reads these as octal, as base 60 and as switches, which their authors rarely mean.
_SURPRISING = re.compile(r"[-+]?0[0-9_]+|[-+]?[0-9_]+:[0-9_:.]+|yes|no|on|off", re.IGNORECASE)
_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1, "s": 1000, "m": 60_000}
_DURATION_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m)"


class _PredictorType(NamedTuple):
    class_name: str
    needs_models: bool = True
    runtime: RuntimeSpec | None = (
        None  # This holds the models and batches their calls, in the client's place.
    )


_TYPES = {
    "python": _PredictorType("PythonPredictor", needs_models=False),
    "tensorflow": _PredictorType("TensorFlowPredictor", runtime=TENSORFLOW),
    "onnx": _PredictorType("ONNXPredictor"),
}


class _Section:
    """A mapping in the manifest, which knows its place so that errors can name the field."""

    def __init__(self, values: object, file: str, prefix: str = "") -> None:
        if not isinstance(values, dict):
            raise BadRequest(
                f"{file}: {prefix.rstrip('.') or 'an API'} must be a mapping, not {values!r:.80}"
            )
        self.values = {str(key): value for key, value in values.items() if value is not None}
        self._file, self._prefix = file, prefix

    def error(self, key: str, problem: str) -> BadRequest:
        return BadRequest(f"{self._file}: {self._prefix}{key} {problem}")

    def allow(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                raise self.error(key, f"is not a field; the fields are {', '.join(keys)}")

    def require(self, key: str, parse: Parser[T]) -> T:
        if key not in self.values:
            raise self.error(key, "is required")
        return checked(parse, self.values[key], f"{self._file}: {self._prefix}{key}")

    def get(self, key: str, parse: Parser[T]) -> T | None:
        return self.require(key, parse) if key in self.values else None

    def section(self, key: str) -> "_Section":
        return _Section(self.values.get(key, {}), self._file, f"{self._prefix}{key}.")

    def sections(self, key: str) -> list["_Section"]:
        items = enumerate(self.require(key, _filled_list))
        return [_Section(each, self._file, f"{self._prefix}{key}[{index}].") for index, each in items]

    def path(self, key: str, root: Path) -> Path:
        given = self.require(key, text)
        if "://" in given:
            raise self.error(key, f"is {logs.redact(given)}, but must be a local path")
        if not (path := root / given).exists():
            raise self.error(key, f"is {given}, which does not exist")
        return path

    def location(self, key: str, candidate: Candidate) -> str:
        """A path, or a place in a bucket."""
        given = self.require(key, text)
        if not given.startswith(("s3://", "gs://")):
            return str(self.path(key, candidate.root))
        if candidate.url_prefixes is not None and not sources.is_within(given, candidate.url_prefixes):
            problem = (
                f"is {logs.redact(given)}, which is not under the store or a prefix given with --allow-url"
            )
            raise Forbidden(self.error(key, problem).message)
        return given


def detect(candidate: Candidate) -> DetectedModel | None:
    root = candidate.root
    manifest = next((root / each for each in _MANIFESTS if (root / each).is_file()), None)
    if not manifest:
        api = _implied_api(root / _SCRIPT)
        return _detected(api, candidate) if api else None
    try:
        source = decode_text(manifest.read_bytes(), manifest.name, has_comments=True)
        content, repeats = read_yaml(source, manifest.name)
    except (OSError, ValueError, RecursionError) as error:
        raise BadRequest(f"{manifest.name} cannot be read as YAML: {error}") from None
    detected = _detected(_choose_api(content, manifest, candidate), candidate)
    notes = (f"{manifest.name}: {each}, and its last value counts" for each in repeats)
    return dataclasses.replace(detected, notes=(*notes, *detected.notes))


def _choose_api(content: object, manifest: Path, candidate: Candidate) -> _Section:
    if not isinstance(content, list) or not content:
        raise BadRequest(f"{manifest.name} must be a list of APIs, each with a name, a kind and a predictor")
    apis = [_Section(each, manifest.name) for each in content]
    names = [api.require("name", _name) for api in apis]
    wanted = candidate.default_model or candidate.name
    if wanted in names:
        return apis[names.index(wanted)]
    if len(apis) > 1:
        how = "choose one with --default-model" if candidate.single_model else "load it under one of them"
        raise BadRequest(
            f"{manifest.name} has no API named {wanted}; the names are {', '.join(names)}: {how}"
        )
    return apis[0]


def _implied_api(script: Path) -> _Section | None:
    """The API of a lone script. A pattern finds it, so that a syntax error gets a traceback, not a 404."""
    source = script.read_text(errors="replace") if script.is_file() else ""
    classes = re.findall(r"^class\s+(\w+)", source, re.MULTILINE)
    for name, kind in _TYPES.items():
        if kind.class_name in classes:
            models = {"models": {"path": "."}} if kind.needs_models else {}
            return _Section({"predictor": {"type": name, "path": _SCRIPT, **models}}, _SCRIPT)
    if "Handler" in classes and "def handle_post" in source:
        return _Section({"handler": {"type": "python", "path": _SCRIPT}}, _SCRIPT)
    return None


def _detected(api: _Section, candidate: Candidate) -> DetectedModel:
    root = candidate.root
    _check_kind(api)
    is_handler = "handler" in api.values  # Cortex 0.34 has this name for the predictor.
    predictor = api.section("handler" if is_handler else "predictor")
    predictor.allow(_FIELDS + _IGNORED_FIELDS)
    kind = _TYPES[type_name := predictor.require("type", choice(*_TYPES))]
    name = (api.get("name", _name) if candidate.single_model else None) or candidate.name
    batching = _batching(predictor)
    proto = predictor.path("protobuf_path", root) if "protobuf_path" in predictor.values else None
    if proto and batching:
        raise predictor.error("server_side_batching", "cannot be used with protobuf_path")
    processes = predictor.get("processes_per_replica", integer(1, 256))
    threads = predictor.get("threads_per_process", integer(1, 1024)) or 1
    batches_requests = bool(batching) and not kind.runtime
    imports = [predictor.path("python_path", root)] if "python_path" in predictor.values else []
    ignored = [each for each in _IGNORED_FIELDS if each in predictor.values]
    ignored += [each for each in _IGNORED_FILES if (root / each).is_file()]
    requirements = _requirements(predictor, root)
    others = predictor.values.get("dependencies", ())
    ignored += [f"dependencies.{each}" for each in others if each != "pip" or not requirements]
    config = predictor.get("config", _mapping) or {}
    notes = [f"ignoring Cortex's {', '.join(ignored)}"] if ignored else []
    notes += [
        f"config: YAML reads {each} as {each.value!r}; put it in quotes if it is text"
        for each in dict.fromkeys(_scalars(config, set()))
        if _SURPRISING.fullmatch(each)
    ]
    models = _models(predictor, kind, name, candidate)
    locations = models.locations if models else []
    detected = DetectedModel(
        root,
        name=name,
        convention=CORTEX,
        entry=predictor.path("path", root),
        options=CortexOptions(
            type_name,
            "Handler" if is_handler else kind.class_name,
            with_values(config),
            predictor.get("log_level", choice("debug", "info", "warning", "error")) or "info",
            models,
            compiled := compile_proto(proto) if proto else None,
        ),
        descriptors=compiled.descriptors if compiled else b"",
        code=tuple(dict.fromkeys([*imports, root])),
        requirements=requirements,
        also_reads=tuple(each for each in locations if not sources.is_remote(each)),
        environment=_environment(predictor.section("env")),
        settings=batching | ({"min_worker": processes} if processes else {}),
        threads=1 if batches_requests else threads,
        batches_requests=batches_requests,
        notes=tuple(notes),
    )
    # TensorFlow's client loads for itself what has to be fetched, or may be evicted.
    if not kind.runtime or not models or models.cache_size or any(map(sources.is_remote, locations)):
        return detected
    folders = {own: Path(path) for own, path in models.paths.items()}
    if models.dir:
        folders = {own: Path(models.dir, own) for own in list_folder(Path(models.dir)).folders}
    servables = {own: layout.saved_versions(folder, own) for own, folder in folders.items()}
    return dataclasses.replace(detected, runtime=kind.runtime, servables=servables)


def _check_kind(api: _Section) -> None:
    kind = str(api.values.get("kind"))
    if advice := _UNSERVED_KINDS.get(kind.lower()):
        raise api.error(
            "kind", f"is {kind}, which is not supported: only RealtimeAPI and BatchAPI are. {advice}"
        )
    api.get("kind", choice("realtimeapi", "batchapi", "syncapi"))  # The last is the first's older name.


def _requirements(predictor: _Section, root: Path) -> Path | None:
    """The file that `dependencies.pip` names, if the project has it."""
    name = Path(os.path.normpath(predictor.section("dependencies").get("pip", text) or ""))
    is_inside = not name.is_absolute() and ".." not in name.parts
    return root / name if is_inside and os.path.isfile(root / name) else None


def _scalars(value: object, seen: set[int]) -> Iterator[Scalar]:
    if isinstance(value, Scalar):
        yield value
    elif isinstance(value, dict | list) and id(value) not in seen:
        seen.add(id(value))
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _scalars(each, seen)


def _batching(predictor: _Section) -> dict[str, Any]:
    if "server_side_batching" not in predictor.values:
        return {}
    batching = predictor.section("server_side_batching")
    batching.allow(("max_batch_size", "batch_interval"))
    return {
        "batch_size": batching.require("max_batch_size", integer(1, 65536)),
        "max_batch_delay": batching.require("batch_interval", _milliseconds),
    }


def _environment(env: _Section) -> dict[str, str]:
    for key in env.values:
        if not re.fullmatch(r"[^=\0]+", key):
            raise env.error(key, "cannot be the name of a variable")
    return {key: env.require(key, _variable) for key in env.values}


def _models(predictor: _Section, kind: _PredictorType, name: str, candidate: Candidate) -> Models | None:
    """A lone `path` takes `name`, and is the default."""
    key = "multi_model_reloading" if "multi_model_reloading" in predictor.values else "models"
    given = [each for each in (key, *_PATH_SPELLINGS[1:]) if each in predictor.values]
    if not kind.needs_models and not given:
        return None
    if len(given) > 1:
        raise predictor.error(given[1], f"cannot be used with {given[0]}")
    if given and (given != [key] or isinstance(predictor.values[key], list)):
        # Before 0.25 the predictor itself has the lone path, or before 0.22 the list.
        models, field = predictor, given[0]
        source = "paths" if field == key else "path"
    else:
        models = predictor.section(key)
        models.allow((*_SOURCES, "signature_key", "cache_size", "disk_cache_size"))
        if len(named := [each for each in _SOURCES if each in models.values]) != 1:
            raise predictor.error(key, "needs exactly one of path, paths and dir")
        source = field = named[0]
    paths: dict[str, str] = {}
    signature_keys: dict[str, str] = {}
    folder = None
    if source == "path":
        paths[name] = models.location(field, candidate)
    elif source == "dir":
        folder = models.location("dir", candidate)
        if not sources.is_remote(folder) and not list_folder(Path(folder)).folders:
            raise models.error("dir", "must hold a folder for each model, but has none")
    else:
        for entry in models.sections(field):
            spelling = next((each for each in _PATH_SPELLINGS if each in entry.values), "path")
            entry.allow(("name", spelling, "signature_key"))
            if (own := entry.require("name", _name)) in paths:
                raise entry.error("name", f"repeats {own}")
            paths[own] = entry.location(spelling, candidate)
            signature_keys[own] = entry.get("signature_key", text) or ""
    in_memory = models.get("cache_size", integer(1))
    on_disk = models.get("disk_cache_size", integer(in_memory or 1))
    is_remote = any(map(sources.is_remote, [folder] if folder else paths.values()))
    return Models(
        paths,
        folder,
        default=name if source == "path" else None,
        signature_keys=signature_keys,
        signature_key=models.get("signature_key", text) or predictor.get("signature_key", text),
        cache_size=in_memory or on_disk,
        disk_cache_size=on_disk,
        poll_s=candidate.poll_s or (10.0 if is_remote else 2.0),
    )


def _name(value: object) -> str:
    if not isinstance(value, str) or not NAME.fullmatch(value):
        raise ValueError("a name that is safe in a URL")
    return str(value)


def _filled_list(value: object) -> list[object]:
    if not isinstance(value, list) or not value:
        raise ValueError("a list that is not empty")
    return value


def _mapping(value: object) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise ValueError("a mapping")
    return value


def _variable(value: object) -> str:
    if isinstance(value, dict | list) or "\0" in str(value):
        raise ValueError("text")
    return str(value)


def _milliseconds(value: object) -> float:
    """The length of a duration in Go's syntax, such as `1m30s`."""
    if re.fullmatch(f"(?:{_DURATION_PART})+", str(value)):
        parts = re.findall(_DURATION_PART, str(value))
        if (total := sum(float(amount) * _MILLISECONDS[unit] for amount, unit in parts)) <= 600_000:
            return total
    raise ValueError("a duration of at most 10m, such as 0.1s or 50ms")
