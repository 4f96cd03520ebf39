"""TF Serving's REST and gRPC ports on the loopback interface, which an `inference.py` expects to call."""

import errno
import functools

import grpc

from mms.catalog import Trait
from mms.core.errors import PortTaken
from mms.engine.grpc_server import serve_grpc
from mms.engine.http_server import RestServer
from mms.instance.on_demand import OnDemand
from mms.ipc.plan import InstanceSpec
from mms.protocols.tf_serving import rest
from mms.tensors.model_set import ModelSet

_LOOPBACK = "127.0.0.1"


class Ports:
    def __init__(self, spec: InstanceSpec, models: ModelSet) -> None:
        """Bind both ports. Raises PortTaken."""
        plan = spec.plan
        assert spec.rest_port and spec.grpc_port
        self._models, self._threads = models, max(plan.threads, 32)
        self._grpc: grpc.Server | None = None
        try:
            self._rest = RestServer(
                functools.partial(rest.serve, models),
                _LOOPBACK,
                spec.rest_port,
                timeout_s=plan.settings.timeout,
                threads=self._threads,
            )
            if Trait.USER_CODE in plan.traits:  # A script may call it on every request, so it gets no relay.
                self._serve_grpc(f"{_LOOPBACK}:{spec.grpc_port}")
            else:
                path = str(spec.paths.instance(spec.id) / "grpc")
                OnDemand((_LOOPBACK, spec.grpc_port), path, lambda: self._serve_grpc(f"unix:{path}"))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise PortTaken(f"port {spec.rest_port} or {spec.grpc_port} is in use") from None

    def start(self) -> None:
        self._rest.start()

    def close(self) -> None:
        if self._grpc:
            self._grpc.stop(grace=1).wait()
        self._rest.close()

    def _serve_grpc(self, address: str) -> None:
        self._grpc = serve_grpc(self._models, [address], self._threads)
