"""Keeps the loaded versions of each model in step with its config and its folder."""

import gc
import logging
import os
import re
import threading
import time
import weakref

from mms.core.errors import Code, StatusError
from mms.engine import runtime
from mms.engine.config import ModelConfig, batch_policy, model_configs
from mms.engine.flags import Flags
from mms.protocols.tf_serving.protos import model_server_config_pb2
from mms.tensors.model_set import ModelSet, Servable, State, Versions, VersionStatus

log = logging.getLogger(__name__)

_VERSION_NAME = re.compile(r"[0-9]{1,64}")


class Manager(ModelSet):
    """The models of `mms engine`, which come and go while it serves."""

    def __init__(self, flags: Flags) -> None:
        super().__init__("a SavedModel")
        self.flags = flags
        self._batching = batch_policy(flags)
        self._configs: dict[str, ModelConfig] = {}
        self._selected: dict[str, frozenset[int]] = {}  # The policy chose these at the latest scan.
        self._changing = threading.Lock()

    def load(self, server: model_server_config_pb2.ModelServerConfig) -> None:
        """Replace the model list, and block until every selected version has loaded or failed.

        Raises StatusError unless the newest version of each newly named model loads, as TF Serving does.
        The first call waits for those versions to appear.
        """
        configs = model_configs(server)
        with self._changing:
            for config in configs.values():
                self._check_labels(config)
            added = [name for name in configs if name not in self._configs]
            for name in added:
                self._require_versions(configs[name])

            self._configs = configs
            for name in {**self.versions, **configs}:
                labels = dict(configs[name].version_labels) if name in configs else {}
                self.versions.setdefault(name, Versions()).labels = labels
            self._reconcile()

            for name in filter(self._selected.get, added):
                newest = max(self._selected[name])
                if (entry := self.versions[name].history[newest]).code:
                    raise StatusError(entry.code, f"Cannot load version {newest} of {name}: {entry.cause}")

    def poll(self) -> None:
        """Scan for ever, at the interval that the flags give."""
        while True:
            time.sleep(self.flags.file_system_poll_wait_seconds)
            self.scan()

    def scan(self) -> None:
        """Load and unload versions to match what the folders hold now."""
        with self._changing:
            self._reconcile()

    def _check_labels(self, config: ModelConfig) -> None:
        model = self.versions.get(config.name, Versions())
        for label, version in config.version_labels.items():
            if version in model.serving or model.labels.get(label) == version:
                continue
            if label in model.labels or not self.flags.allow_version_labels_for_unavailable_models:
                raise StatusError(
                    Code.FAILED_PRECONDITION,
                    f"Request to assign label {label} to version {version} of model {config.name}, "
                    "which is not currently available for inference",
                )

    def _require_versions(self, config: ModelConfig) -> None:
        poll_s = self.flags.file_system_poll_wait_seconds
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
                if self.versions:
                    raise
                log.warning("%s", error)
                threading.Event().wait(poll_s if poll_s > 0 else None)  # With no scans, this never ends.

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
        for retries_left in range(max(self.flags.max_num_load_retries, 0), -1, -1):
            try:
                model = runtime.load(path, self.flags)
                if callback := model.callback():
                    raise StatusError(Code.UNIMPLEMENTED, callback)
                (servable := Servable(name, number, model, self._batching)).try_batching()
                self.add(servable)
            except StatusError as error:
                log.error("Cannot load version %d of %s: %s", number, name, error)
                if not retries_left or error.code is Code.UNIMPLEMENTED:
                    entry.code, entry.cause, entry.state = error.code, error.message, State.END
                    return
                time.sleep(max(self.flags.load_retry_interval_micros, 0) / 1e6)
            else:
                log.info("Loaded version %d of %s from %s", number, name, path)
                return


def _unload(name: str, model: Versions, numbers: set[int]) -> None:
    for number in numbers:
        entry = model.history[number]
        entry.state = State.UNLOADING
        # The version ends when its last request lets go of it.
        weakref.finalize(model.serving[number], setattr, entry, "state", State.END)
        log.info("Unloading version %d of %s", number, name)
    model.serving = {number: servable for number, servable in model.serving.items() if number not in numbers}
    gc.collect()  # The traceback of a failed request can hold a servable in a cycle.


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
    numbers, policy = sorted(found, reverse=True), config.model_version_policy
    if policy.HasField("specific"):
        numbers = [number for number in numbers if number in policy.specific.versions]
    elif not policy.HasField("all"):
        numbers = numbers[: policy.latest.num_versions or 1]
    return {number: found[number] for number in numbers}
