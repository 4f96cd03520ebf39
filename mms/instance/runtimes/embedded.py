"""The embedded TF Serving engine, inside the instance."""

import errno
from collections.abc import Callable
from typing import Any

import grpc

from mms import payloads
from mms.core.errors import PortTaken
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensors, find_signature
from mms.core.tfs_routes import Route
from mms.engine import engine
from mms.engine.grpc_server import serve_grpc
from mms.engine.http_server import RestServer
from mms.engine.options import All, ModelConfig, Options
from mms.engine.rest import RestApi
from mms.instance import gpu
from mms.instance.runtimes.batch_limits import batch_policy
from mms.instance.runtimes.on_demand import OnDemand
from mms.ipc.plan import InstanceSpec

_LOOPBACK = "127.0.0.1"
_METHODS: dict[str, Callable[[engine.Engine, Any, float], Any]] = {
    "Predict": engine.Engine.predict,
    "Classify": engine.Engine.classify,
    "Regress": engine.Engine.regress,
    "MultiInference": engine.Engine.multi_inference,
}


def preload() -> None:
    payloads.preload()
    engine.preload()


class Embedded:
    def __init__(self, spec: InstanceSpec) -> None:
        plan, settings = spec.plan, spec.plan.settings
        self._engine = engine.Engine(
            Options(
                intra_op_threads=settings.intra_op_threads,
                inter_op_threads=settings.inter_op_threads,
                gpu_memory_fraction=settings.gpu_memory_fraction,
                batching=batch_policy(settings),
            )
        )
        self._api = RestApi(self._engine)
        threads = max(plan.threads, 32)
        assert spec.rest_port and spec.grpc_port
        self._grpc: grpc.Server | None = None
        # The ports come first: a load is long enough for another program to take them.
        try:
            self._rest = RestServer(
                self._api.handle, _LOOPBACK, spec.rest_port, timeout_s=settings.timeout, threads=threads
            )
            if plan.runs_user_code:  # which may well call it
                self._serve_grpc(f"{_LOOPBACK}:{spec.grpc_port}", threads)
            else:
                path = str(spec.paths.instance(spec.id) / "grpc")
                OnDemand((_LOOPBACK, spec.grpc_port), path, lambda: self._serve_grpc(f"unix:{path}", threads))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise PortTaken(f"port {spec.rest_port} or {spec.grpc_port} is in use") from None
        self._engine.load(
            [
                ModelConfig(name, plan.folder, All(), version_paths=paths)
                for name, paths in plan.servables.items()
            ]
        )
        if not self._engine.servable(next(iter(plan.servables))).session.has_gpu():
            gpu.fall_back_to_cpu(spec.device, "TensorFlow does not see it; install tensorflow[and-cuda]")
        self._rest.start()

    def rest(self, route: Route, body: bytes, deadline: float | None, exact: bool = True) -> bytes:
        return self._api.handle(route, body, deadline, exact)

    def signature(self, route: Route, name: str = DEFAULT_SIGNATURE) -> Signature:
        return find_signature(self._engine.servable(route.name, route.version, route.label).signatures, name)

    def predict(self, route: Route, signature_name: str, inputs: Tensors, deadline: float | None) -> Tensors:
        servable = self._engine.servable(route.name, route.version, route.label)
        return servable.run(signature_name, inputs, deadline)

    def infer(self, route: Route, method: str, request: Any, deadline: float) -> Any:
        return _METHODS[method](self._engine, request, deadline)

    def close(self) -> None:
        if self._grpc:
            self._grpc.stop(grace=1).wait()
        self._rest.close()

    def _serve_grpc(self, address: str, threads: int) -> None:
        self._grpc = serve_grpc(self._engine, [address], threads)


start = Embedded
