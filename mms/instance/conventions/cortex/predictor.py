"""Builds the user's predictor and calls it. Nothing here knows of HTTP."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import Any

from mms.core.errors import Error
from mms.instance import user_code
from mms.instance.conventions.cortex import environment
from mms.instance.conventions.cortex.clients import MetricsClient, ModelClient, open_client
from mms.instance.conventions.cortex.methods import Method
from mms.ipc.plan import InstanceSpec, Plan
from mms.tensors.runtime import Runtime

_REQUEST = ("payload", "query_params", "headers")
GRPC_ARGUMENTS = ("payload", "context")


def import_class(plan: Plan) -> type:
    environment.provide_logger(plan.options["log_level"])
    environment.watch_threads()
    assert plan.entry
    cls = getattr(user_code.import_file(plan.entry), plan.options["class"], None)
    if not isinstance(cls, type):
        raise Error(f"{plan.entry} defines no class {plan.options['class']}")
    return cls


class Predictor:
    def __init__(
        self,
        spec: InstanceSpec,
        runtime: Runtime,
        job_spec: Mapping[str, object] | None = None,
        *,
        cls: type | None = None,
        proto_module: ModuleType | None = None,
        entry_points: Sequence[str] = (),
    ) -> None:
        """A gRPC predictor has a `proto_module`, and its methods are `entry_points`."""
        plan, options = spec.plan, spec.plan.options
        self._name = options["class"]
        cls = cls or import_class(plan)

        # Made in two steps, so that `load_model` is within reach of the constructor and its threads.
        self._object: Any = object.__new__(cls)
        self._is_handler = self._name == "Handler"
        wanted = entry_points or (("handle_post", "handle_batch") if self._is_handler else ("predict",))
        offered = GRPC_ARGUMENTS if proto_module else (*_REQUEST, "batch_id")
        found = (self.method(name, offered) for name in wanted)
        if not (predict := next(filter(None, found), None)):
            raise Error(f"{self._name} has no method {wanted[0]}")
        self.predict = predict
        self._post_predict = self.method("post_predict", ("response", *_REQUEST))
        if proto_module and self._post_predict:
            raise Error(f"{self._name} cannot have post_predict, because it is a gRPC predictor")
        self.client: ModelClient | None = None
        if options["models"]:
            self.client = open_client(spec, runtime, self.method("load_model", ("model_path",)))
        arguments = {
            "config": (job_spec or options)["config"],
            **({"model_client": self.client} if self._is_handler else {}),
            f"{options['type']}_client": self.client,
            "metrics_client": MetricsClient(),
            "job_spec": job_spec,
            "proto_module_pb2": proto_module,
        }
        constructor: Any = self._object.__init__
        build = Method(constructor, arguments) if inspect.ismethod(constructor) else None  # not `object`'s
        if proto_module and not (build and "proto_module_pb2" in build.names):
            raise Error(f"{self._name}.__init__ must take proto_module_pb2, because it is a gRPC predictor")
        if build:
            build(arguments)

    def method(self, name: str, offered: Collection[str]) -> Method | None:
        function = getattr(self._object, name, None)
        return Method(function, offered) if callable(function) else None

    def predict_batch(self, calls: Sequence[Mapping[str, object]]) -> Sequence[object]:
        """One call in which every argument is a list."""
        results = self.predict({name: [call.get(name) for call in calls] for name in self.predict.names})
        if not isinstance(results, list) or len(results) != len(calls):
            raise Error(
                f"with server_side_batching, {self._name} must return a list with a result for each of "
                f"the {len(calls)} requests, but returned {results!r:.80}"
            )
        return results

    def follow_up(
        self, result: object, arguments: Mapping[str, object]
    ) -> tuple[object, Callable[[], object] | None]:
        """The result to send, and what to run once it is sent."""
        if self._is_handler and isinstance(result, tuple) and len(result) == 2 and callable(result[1]):
            return result[0], result[1]
        if self._post_predict:
            return result, functools.partial(self._post_predict, {**arguments, "response": result})
        return result, None
