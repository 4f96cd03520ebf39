"""SavedModels in TF Serving's binary, or in `mms engine` in its place, as a child of the instance."""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from mms.core.signature import Tensors, callable_names
from mms.core.tfs_routes import Route
from mms.instance.runtimes.batch_limits import notes_in
from mms.instance.runtimes.tf_serving.process import Child
from mms.ipc.plan import InstanceSpec
from mms.payloads.instances import has_numpy
from mms.protocols.tf_serving.metadata import FIELD, read_signatures
from mms.tensors.model_set import ModelSet, Servable
from mms.tensors.runtime import TfServingNative

_TRIAL_ROWS = 32


def start(spec: InstanceSpec, models: ModelSet) -> None:
    """The binary merges whatever it is told to, so it is first tried without batching."""
    is_checked = spec.plan.settings.batch_size > 1 and len(spec.plan.engine_command) == 1
    models.child = child = Child(spec, batches=not is_checked)
    versions = list(_versions(spec, child))
    if is_checked and _may_batch(spec, versions):
        child.close()
        models.child = child = Child(spec, batches=True)
        versions = list(_versions(spec, child))
    for servable in versions:
        models.add(servable)


def _versions(spec: InstanceSpec, child: Child) -> Iterator[Servable]:
    for name, paths in spec.plan.servables.items():
        for version in paths:
            yield Servable(name, version, _Version(child, Route(name, version)), None)


def _may_batch(spec: InstanceSpec, versions: list[Servable]) -> bool:
    """Made-up rows are all that can be tried, because requests go to the child unread."""
    if not has_numpy():
        return True
    from mms.tensors import row_trial, trial_rows

    for servable, name in ((each, name) for each in versions for name in callable_names(each.signatures)):
        subject = f"{name} of {servable.name} version {servable.version}"
        row = trial_rows.blank_row(servable.signatures[name].inputs)
        try:
            trial = row_trial.Trial(servable.runner(name), ())
            if not (row and trial.judge([row], min(spec.plan.settings.batch_size, _TRIAL_ROWS), None)):
                print(f"Batching is on for {subject}, but made-up rows cannot show whether it mixes rows.")
        except row_trial.MixesRows as finding:
            notes_in(spec.paths.batching_notes(spec.id)).report("all its models", f"in {subject}, {finding}")
            return False
    return True


class _Version(TfServingNative):
    def __init__(self, child: Child, route: Route) -> None:
        self._child, self._route = child, route
        reply = child.rest(Route(route.name, route.version, verb="metadata"), b"")
        self._definitions: dict[str, Any] = orjson.loads(reply)["metadata"][FIELD].get(FIELD, {})
        self.signatures = read_signatures(self._definitions)

    @property
    def signature_defs(self) -> dict[str, Any]:
        return self._definitions

    def fault(self) -> str | None:
        return None  # The child refuses Python callbacks as it loads.

    def batching_obstacle(self, signature: str) -> str | None:
        return "the child batches for itself"

    def run(self, signature: str, inputs: Tensors, deadline: float | None, outputs: Sequence[str]) -> Tensors:
        if self._child.has_grpc:
            from mms.instance.runtimes.tf_serving import grpc_client

            request = grpc_client.write_request(self._route, signature, inputs)
            results = grpc_client.read_reply(self._child.grpc("Predict", request))
        else:
            from mms.instance.runtimes.tf_serving import json_tensors

            reply = self._child.rest(self._route, json_tensors.write_request(signature, inputs))
            results = json_tensors.read_reply(self.signatures[signature], reply)
        return {name: results[name] for name in outputs}
