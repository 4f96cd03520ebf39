"""TF Serving's REST API over the versions of an ONNX model."""

from collections.abc import Mapping
from typing import Any

import orjson

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensors, find_signature
from mms.core.tfs_routes import Route
from mms.instance.runtimes.batch_limits import batch_policy
from mms.instance.runtimes.metadata import write_signatures
from mms.instance.runtimes.onnx import open_session
from mms.instance.runtimes.onnx_graph import Graph
from mms.instance.runtimes.watchdog import Watchdog
from mms.ipc.plan import InstanceSpec
from mms.tensors.json_predict import Runner, serve_predict

_AVAILABLE = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}


class OnnxModels:
    def __init__(self, spec: InstanceSpec) -> None:
        policy, watchdog = batch_policy(spec.plan.settings), Watchdog()
        self._models = {
            name: {
                version: Graph(open_session(path, spec), policy, watchdog) for version, path in paths.items()
            }
            for name, paths in spec.plan.servables.items()
        }

    def rest(self, route: Route, body: bytes, deadline: float | None, exact: bool = True) -> bytes:
        if route.verb == "predict":
            return serve_predict(body, lambda: self._find_model(route), deadline, exact)
        version, graph = self._find(route)
        if route.verb == "metadata":
            return write_signatures(route.name, version, graph.signatures)
        if route.verb == "status":
            versions = sorted(self._models[route.name], reverse=True) if route.version is None else [version]
            statuses = [{"version": str(each), **_AVAILABLE} for each in versions]
            return orjson.dumps({"model_version_status": statuses})
        raise InvalidArgument(f"Model {route.name} is an ONNX model, which has predict but not {route.verb}")

    def signature(self, route: Route, name: str = DEFAULT_SIGNATURE) -> Signature:
        return find_signature(self._find(route)[1].signatures, name)

    def predict(self, route: Route, signature_name: str, inputs: Tensors, deadline: float | None) -> Tensors:
        return self._find(route)[1].run(signature_name, inputs, deadline)

    def infer(self, route: Route, method: str, request: Any, deadline: float) -> Any:
        from mms.instance.runtimes import onnx_grpc  # only these calls need protobuf

        version, graph = self._find(route)
        if method != "Predict":
            raise InvalidArgument(f"Model {route.name} is an ONNX model, which has Predict but not {method}")
        return onnx_grpc.predict(graph, version, request, deadline)

    def close(self) -> None:
        pass

    def _find_model(self, route: Route) -> tuple[Mapping[str, Signature], Runner]:
        _, graph = self._find(route)
        return graph.signatures, graph.run

    def _find(self, route: Route) -> tuple[int, Graph]:
        if route.label is not None:
            raise InvalidArgument(f"Unrecognized servable version label: {route.label}")
        graphs = self._models.get(route.name, {})
        version = max(graphs, default=0) if route.version is None else route.version
        if version not in graphs:
            wanted = (
                f"Latest({route.name})" if route.version is None else f"Specific({route.name}, {version})"
            )
            raise StatusError(Code.NOT_FOUND, f"Servable not found for request: {wanted}")
        return version, graphs[version]
