"""Builds the user's predictor and calls it."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import Any, Self

from mms.core.errors import Error
from mms.instance import user_code
from mms.instance.conventions.cortex import environment
from mms.instance.conventions.cortex.clients import MetricsClient, ModelClient
from mms.instance.conventions.cortex.methods import Method
from mms.instance.responses import to_response
from mms.ipc.messages import Request, Response
from mms.ipc.plan import InstanceSpec, Plan
from mms.loading.detection.cortex_options import CortexOptions
from mms.tensors.model_set import ModelSet

_REQUEST = ("payload", "query_params", "headers")
GRPC_ARGUMENTS = ("payload", "context")


def import_class(plan: Plan) -> type:
    environment.provide_logger(plan.options.log_level)
    environment.watch_threads()
    assert plan.entry
    cls = getattr(user_code.import_file(plan.entry), plan.options.class_name, None)
    if not isinstance(cls, type):
        raise Error(f"{plan.entry} defines no class {plan.options.class_name}")
    return cls


class Predictor:
    def __init__(
        self,
        spec: InstanceSpec,
        models: ModelSet,
        job_spec: Mapping[str, object] | None = None,
        *,
        cls: type | None = None,
        proto_module: ModuleType | None = None,
        entry_points: Sequence[str] = (),
    ) -> None:
        """Checks the class, and runs none of it.

        A gRPC predictor has a `proto_module`, and its methods are `entry_points`.
        """
        options: CortexOptions = spec.plan.options
        self._name = options.class_name
        cls = cls or import_class(spec.plan)

        # It is made in two steps, so that `load_model` is within reach of the constructor and its threads.
        self._object: Any = object.__new__(cls)
        self._is_handler = self._name == "Handler"
        wanted = entry_points or (("handle_post", "handle_batch") if self._is_handler else ("predict",))
        offered = GRPC_ARGUMENTS if proto_module else (*_REQUEST, "batch_id")
        found = (self.method(name, offered) for name in wanted)
        if not (predict := next(filter(None, found), None)):
            raise Error(f"{self._name} has no method {wanted[0]}")
        if predict.yields and spec.plan.batches_requests:
            raise Error(f"with server_side_batching, {self._name} must return a list, and cannot yield")
        self.predict = predict
        self._post_predict = self.method("post_predict", ("response", *_REQUEST))
        if proto_module and self._post_predict:
            raise Error(f"{self._name} cannot have post_predict, because it is a gRPC predictor")
        self.client: ModelClient | None = None
        self._spec, self._models = spec, models
        self._clients = ("model_client",) * self._is_handler + (f"{options.type}_client",)
        self._arguments = {
            "config": job_spec["config"] if job_spec else options.config,
            **dict.fromkeys(self._clients),
            "metrics_client": MetricsClient(),
            "job_spec": job_spec,
            "proto_module_pb2": proto_module,
        }
        constructor: Any = self._object.__init__
        self._build = build = Method(constructor, self._arguments) if inspect.ismethod(constructor) else None
        if proto_module and not (build and "proto_module_pb2" in build.names):
            raise Error(f"{self._name}.__init__ must take proto_module_pb2, because it is a gRPC predictor")

    def start(self) -> Self:
        """Open its models, and run its constructor."""
        if self._spec.plan.options.models:
            self.client = _open_client(self._spec, self._models, self.method("load_model", ("model_path",)))
        if self._build:
            self._build(self._arguments | dict.fromkeys(self._clients, self.client))
        return self

    def method(self, name: str, offered: Collection[str]) -> Method | None:
        function = getattr(self._object, name, None)
        return Method(function, offered) if callable(function) else None

    def predict_batch(self, calls: Sequence[Mapping[str, object]]) -> Sequence[object]:
        """One call in which every argument is a list. Raises an Error that every caller may see."""
        try:
            results = self.predict({name: [call.get(name) for call in calls] for name in self.predict.names})
        except Exception as cause:
            raise user_code.as_batch_error(cause, len(calls)) from None
        if not isinstance(results, list) or len(results) != len(calls):
            found = f"a list of {len(results)}" if isinstance(results, list) else type(results).__name__
            raise Error(
                f"with server_side_batching, {self._name} must return a list with a result for each of "
                f"the {len(calls)} requests, but returned {found}"
            )
        return results

    def respond(self, result: object, arguments: Mapping[str, object], request: Request) -> Response:
        """`post_predict`, or the function that a Handler returns with its result, runs after the response."""
        follow_up: Callable[[], object] | None = None
        if self._is_handler and isinstance(result, tuple) and len(result) == 2 and callable(result[1]):
            result, follow_up = result
        elif self._post_predict:
            follow_up = functools.partial(self._post_predict, {**arguments, "response": result})
        response = to_response(result, request)
        if follow_up:
            response.then(lambda: user_code.finished(follow_up()))
        return response


def _open_client(spec: InstanceSpec, models: ModelSet, load_model: Method | None) -> ModelClient:
    options = spec.plan.options
    if options.type == "python":
        if not load_model:
            raise Error(f"{options.class_name} needs a method load_model(model_path), because it has models")
        client = ModelClient(spec, lambda _, path: load_model({"model_path": str(path)}))
    else:
        from mms.instance.conventions.cortex.tensor_clients import OnnxClient, TensorFlowClient

        client = OnnxClient(spec) if options.type == "onnx" else TensorFlowClient(spec, models)
        if not options.models.cache_size:  # Each is loaded now, so that a broken one fails the load.
            for name in client.metadata:
                client.get_model(name)
    if not models.child:  # A child server's versions are fixed.
        client.follow_source()
    return client
