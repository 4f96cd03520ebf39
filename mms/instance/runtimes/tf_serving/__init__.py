"""SavedModels in TF Serving's binary, or in `mms engine` in its place, as a child of the instance."""

from collections.abc import Sequence
from typing import Any

import orjson

from mms.core.signature import Tensors
from mms.core.tfs_routes import Route
from mms.instance.runtimes.tf_serving.process import Child
from mms.ipc.plan import InstanceSpec
from mms.protocols.tf_serving.metadata import FIELD, read_signatures
from mms.tensors.model_set import ModelSet, Servable
from mms.tensors.runtime import TfServingNative


def start(spec: InstanceSpec, models: ModelSet) -> None:
    models.child = child = Child(spec)
    for name, paths in spec.plan.servables.items():
        for version in paths:
            models.add(Servable(name, version, _Version(child, Route(name, version)), None))


class _Version(TfServingNative):
    can_batch = False  # The child batches for itself.

    def __init__(self, child: Child, route: Route) -> None:
        self._child, self._route = child, route
        reply = child.rest(Route(route.name, route.version, verb="metadata"), b"")
        self._definitions: dict[str, Any] = orjson.loads(reply)["metadata"][FIELD].get(FIELD, {})
        self.signatures = read_signatures(self._definitions)

    @property
    def signature_defs(self) -> dict[str, Any]:
        return self._definitions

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
