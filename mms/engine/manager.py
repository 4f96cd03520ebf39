"""Keeps the loaded versions of each model in step with its config and its folder."""

import gc
import logging
import os
import re
import threading
import weakref
from collections.abc import Sequence

from mms.core.errors import Code, StatusError
from mms.engine import runtime
from mms.engine.options import ModelConfig, Options
from mms.tensors.model_set import ModelSet, Servable, State, Versions, VersionStatus

log = logging.getLogger(__name__)

_VERSION_NAME = re.compile(r"[0-9]{1,64}")


class Manager(ModelSet):
    """The models of `mms engine`, which come and go while it serves."""

    def __init__(self, options: Options) -> None:
        super().__init__("a SavedModel")
        self.options = options
        self._configs: dict[str, ModelConfig] = {}
        self._selected: dict[str, frozenset[int]] = {}  # The policy chose these at the latest scan.
        self._changing = threading.Lock()
        self._closed = threading.Event()
        self._poller: threading.Thread | None = None

    def load(self, configs: Sequence[ModelConfig], *, strict: bool = True) -> None:
        """Replace the model list, and block until every selected version has loaded or failed.

        Raises StatusError if a model has no version or any version failed. Without `strict`, as in
        TF Serving, only the first version of a newly named model must load, and start-up waits for one.
        """
        with self._changing:
            for config in configs:
                self._check_labels(config)
            required = [config for config in configs if strict or config.name not in self._configs]
            for config in required:
                self._require_versions(config, wait=not strict and not self.versions)

            self._configs = {config.name: config for config in configs}
            for name in {**self.versions, **self._configs}:
                labels = self._configs[name].labels if name in self._configs else {}
                self.versions.setdefault(name, Versions()).labels = labels
            self._reconcile()
            if self.options.poll_s > 0 and self._poller is None:
                self._poller = threading.Thread(target=self._poll, name="version-poller", daemon=True)
                self._poller.start()

            for config in required:
                for number in sorted(self._selected.get(config.name, ()), reverse=True)[
                    : None if strict else 1
                ]:
                    if (entry := self.versions[config.name].history[number]).code:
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
        model = self.versions.get(config.name, Versions())
        for label, version in config.labels.items():
            if version in model.serving or model.labels.get(label) == version:
                continue
            if label in model.labels or not self.options.allow_labels_for_unavailable:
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
        for name, model in sorted(self.versions.items(), key=lambda item: item[0] in self._configs):
            try:
                paths = _select(self._configs[name]) if name in self._configs else {}
            except StatusError as error:
                log.warning("%s", error)  # The fault may pass, so nothing is unloaded.
                continue
            # A version that failed is not tried again for as long as it stays selected.
            known = {*self._selected.get(name, ()), *model.serving}
            fresh = {number: VersionStatus(State.START) for number in paths if number not in known}
            model.history = {**model.history, **fresh}
            self._selected[name] = selected = frozenset(paths)
            for number, entry in fresh.items():
                self._load_version(name, number, paths[number], entry)
            retired = model.serving.keys() - selected
            if retired and paths and selected.isdisjoint(model.serving):
                retired.remove(max(retired))  # It serves until a replacement has loaded.
            if retired:
                _unload(name, model, retired)

    def _load_version(self, name: str, number: int, path: str, entry: VersionStatus) -> None:
        entry.state = State.LOADING
        for retries_left in range(max(self.options.max_load_retries, 0), -1, -1):
            try:
                self.add(Servable(name, number, runtime.load(path, self.options), self.options.batching))
            except StatusError as error:
                log.error("Cannot load version %d of %s: %s", number, name, error)
                if not retries_left or self._closed.wait(self.options.load_retry_interval_s):
                    entry.code, entry.cause, entry.state = error.code, error.message, State.END
                    return
            else:
                log.info("Loaded version %d of %s from %s", number, name, path)
                return


def _unload(name: str, model: Versions, numbers: set[int]) -> None:
    for number in numbers:
        entry = model.history[number]
        entry.state = State.UNLOADING
        weakref.finalize(model.serving[number], setattr, entry, "state", State.END)  # after its last request
        log.info("Unloading version %d of %s", number, name)
    model.serving = {number: servable for number, servable in model.serving.items() if number not in numbers}
    gc.collect()  # the traceback of a failed request can hold a servable in a cycle


def _select(config: ModelConfig) -> dict[int, str]:
    """The folder of each version that the policy wants, newest first."""
    try:
        names = sorted(os.listdir(config.base_path))
    except (OSError, ValueError) as error:
        raise StatusError(
            Code.NOT_FOUND, f"Could not find base path {config.base_path} for servable {config.name}: {error}"
        ) from None
    numbered = (name for name in names if _VERSION_NAME.fullmatch(name) and int(name) < 2**63)
    found = {int(name): os.path.join(config.base_path, name) for name in numbered}
    return {number: found[number] for number in config.policy.select(found)}
