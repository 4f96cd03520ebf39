"""Keeps the loaded versions of each model in step with its config and its folder."""

import enum
import gc
import logging
import os
import re
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.engine import capi
from mms.engine.options import ModelConfig, Options
from mms.engine.protos import get_model_status_pb2
from mms.engine.servable import Servable
from mms.engine.warmup import warm_up

log = logging.getLogger(__name__)

_VERSION_NAME = re.compile(r"[0-9]{1,64}")
_NO_MEMORY = re.compile(r"OOM|(?i:allocat|out of memory)")


class State(enum.Enum):
    """Named as in TF Serving's ModelVersionStatus."""

    START = enum.auto()
    LOADING = enum.auto()
    AVAILABLE = enum.auto()
    UNLOADING = enum.auto()
    END = enum.auto()


@dataclass(slots=True)
class _Version:
    state: State = State.START
    code: Code = Code.OK
    cause: str = ""


@dataclass(slots=True)
class _Model:
    """Requests read these without a lock, so each collection is replaced and never changed."""

    config: ModelConfig | None = None  # None once it has left the model list
    history: Mapping[int, _Version] = field(default_factory=dict)
    serving: Mapping[int, Servable] = field(default_factory=dict)
    selected: frozenset[int] = frozenset()


class Manager:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._models: dict[str, _Model] = {}
        self._changing = threading.Lock()
        self._closed = threading.Event()
        self._poller: threading.Thread | None = None

    def servable(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        """The labelled, the numbered or else the highest available version. Takes no lock."""
        model = self._models.get(name)
        if label is not None:
            config = model.config if model else None
            if config is None or label not in config.labels:
                raise InvalidArgument(f"Unrecognized servable version label: {label}")
            version = config.labels[label]
        serving = model.serving if model else {}
        if version is None:
            if serving:
                return serving[max(serving)]
        elif version in serving:
            return serving[version]
        wanted = f"Latest({name})" if version is None else f"Specific({name}, {version})"
        raise StatusError(Code.NOT_FOUND, f"Servable not found for request: {wanted}")

    def status(self, name: str, version: int | None = None) -> get_model_status_pb2.GetModelStatusResponse:
        """The state of one version, or of all that were ever selected, newest first."""
        model = self._models.get(name)
        history = model.history if model else {}
        if version is not None and version not in history:
            raise StatusError(Code.NOT_FOUND, f"Could not find version {version} of model {name}")
        if not history:
            raise StatusError(Code.NOT_FOUND, f"Could not find any versions of model {name}")
        response = get_model_status_pb2.GetModelStatusResponse()
        for number in sorted(history, reverse=True) if version is None else [version]:
            entry = history[number]
            status = {"error_code": entry.code, "error_message": entry.cause}
            response.model_version_status.add(version=number, state=entry.state.name, status=status)
        return response

    def load(self, configs: Sequence[ModelConfig], *, strict: bool = True) -> None:
        """Replace the model list, and block until every selected version has loaded or failed.

        Raises StatusError if a model has no version or any version failed. Without `strict`, as in
        TF Serving, only the first version of a newly named model must load, and start-up waits for one.
        """
        with self._changing:
            for config in configs:
                self._check_labels(config)
            known = {name for name, model in self._models.items() if model.config}
            required = [config for config in configs if strict or config.name not in known]
            for config in required:
                self._require_versions(config, wait=not strict and not self._models)

            listed = {config.name: config for config in configs}
            for name in {**self._models, **listed}:
                self._models.setdefault(name, _Model()).config = listed.get(name)
            self._reconcile()
            if self.options.poll_s > 0 and self._poller is None:
                self._poller = threading.Thread(target=self._poll, name="version-poller", daemon=True)
                self._poller.start()

            for config in required:
                model = self._models[config.name]
                for number in sorted(model.selected, reverse=True)[: None if strict else 1]:
                    if (entry := model.history[number]).code:
                        raise StatusError(
                            entry.code, f"Cannot load version {number} of {config.name}: {entry.cause}"
                        )

    def close(self) -> None:
        """Unload everything. Requests that hold a servable can still finish."""
        self._closed.set()
        self.load([])
        if self._poller:
            self._poller.join()

    def _check_labels(self, config: ModelConfig) -> None:
        model = self._models.get(config.name, _Model())
        current = model.config.labels if model.config else {}
        for label, version in config.labels.items():
            if version in model.serving or current.get(label) == version:
                continue
            if label in current or not self.options.allow_labels_for_unavailable:
                raise StatusError(
                    Code.FAILED_PRECONDITION,
                    f"Request to assign label {label} to version {version} of model {config.name}, "
                    "which is not currently available for inference",
                )

    def _require_versions(self, config: ModelConfig, *, wait: bool) -> None:
        poll_s = self.options.poll_s
        while True:
            try:
                if poll_s < 0:
                    raise StatusError(
                        Code.FAILED_PRECONDITION, f"Model {config.name} cannot load: scanning is off"
                    )
                if _select(config):
                    return
                raise StatusError(
                    Code.NOT_FOUND,
                    f"No versions of servable {config.name} to load under base path {config.base_path}",
                )
            except StatusError as error:
                if not wait:
                    raise
                log.warning("%s", error)
                if self._closed.wait(poll_s if poll_s > 0 else None):
                    raise

    def _poll(self) -> None:
        while not self._closed.wait(self.options.poll_s):
            with self._changing:
                self._reconcile()

    def _reconcile(self) -> None:
        # Models that have left the list go first, to make room.
        for name, model in sorted(self._models.items(), key=lambda item: item[1].config is not None):
            try:
                paths = _select(model.config) if model.config else {}
            except StatusError as error:
                log.warning("%s", error)  # perhaps a passing fault of the file system, so nothing is unloaded
                continue
            # A version that failed is not tried again for as long as it stays selected.
            fresh = {n: _Version() for n in paths if n not in model.selected and n not in model.serving}
            model.history = {**model.history, **fresh}
            model.selected = frozenset(paths)
            for number in fresh:
                self._load_version(name, model, number, paths[number])
            retired = model.serving.keys() - model.selected
            if retired and paths and model.selected.isdisjoint(model.serving):
                retired.remove(max(retired))  # it serves until a replacement has loaded
            if retired:
                _unload(name, model, retired)

    def _load_version(self, name: str, model: _Model, number: int, path: str) -> None:
        entry = model.history[number]
        entry.state = State.LOADING
        for retries_left in range(max(self.options.max_load_retries, 0), -1, -1):
            # A new thread allocates from a new arena, so a forked process leaves its parent's heap shared.
            with ThreadPoolExecutor(1, "loader") as loader:
                outcome = loader.submit(self._open, name, number, path).result()
            capi.trim_heap()
            if isinstance(outcome, Servable):
                model.serving = {**model.serving, number: outcome}
                entry.state = State.AVAILABLE
                log.info("Loaded version %d of %s from %s", number, name, path)
                return
            log.error("Cannot load version %d of %s: %s", number, name, outcome[1])
            if not retries_left or self._closed.wait(self.options.load_retry_interval_s):
                entry.code, entry.cause = outcome
                entry.state = State.END
                return

    def _open(self, name: str, number: int, path: str) -> Servable | tuple[Code, str]:
        """A failure comes back as a value, because its traceback would keep the model in memory."""
        try:
            servable = Servable(name, number, path, self.options)
            if self.options.warmup:
                warm_up(servable, path, self.options)
        except StatusError as error:
            return _load_code(error), error.message
        except MemoryError:
            return Code.RESOURCE_EXHAUSTED, f"Out of memory while loading {path}"
        except Exception as error:  # one odd model must not end the polling for all of them
            log.exception("Unexpected failure while loading %s", path)
            return Code.INTERNAL, ascii(error)
        return servable


def _load_code(error: StatusError) -> Code:
    """TensorFlow also says RESOURCE_EXHAUSTED for too many open files, which freeing memory cannot cure."""
    if error.code is Code.RESOURCE_EXHAUSTED and not _NO_MEMORY.search(error.message):
        return Code.INTERNAL
    return error.code


def _unload(name: str, model: _Model, numbers: set[int]) -> None:
    for number in numbers:
        entry = model.history[number]
        entry.state = State.UNLOADING
        weakref.finalize(model.serving[number], setattr, entry, "state", State.END)  # after its last request
        log.info("Unloading version %d of %s", number, name)
    model.serving = {number: servable for number, servable in model.serving.items() if number not in numbers}
    gc.collect()  # the traceback of a failed request can hold a servable in a cycle


def _select(config: ModelConfig) -> dict[int, str]:
    """The folder of each version that the policy wants, newest first."""
    found = config.version_paths
    if found is None:
        try:
            names = sorted(os.listdir(config.base_path))
        except (OSError, ValueError) as error:
            raise StatusError(
                Code.NOT_FOUND,
                f"Could not find base path {config.base_path} for servable {config.name}: {error}",
            ) from None
        numbered = (name for name in names if _VERSION_NAME.fullmatch(name) and int(name) < 2**63)
        found = {int(name): os.path.join(config.base_path, name) for name in numbered}
    return {number: found[number] for number in config.policy.select(found)}
