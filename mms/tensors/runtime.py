"""What everything that runs tensors offers."""

from typing import Any, Protocol

from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensors
from mms.core.tfs_routes import Route


class Runtime(Protocol):
    """Thread-safe. Failures are `Error`s, and deadlines are on `time.monotonic()`."""

    def rest(self, route: Route, body: bytes, deadline: float | None, exact: bool = True) -> bytes:
        """Answer a TF Serving REST request. Without `exact`, floats may have any digits that round-trip."""

    def signature(self, route: Route, name: str = DEFAULT_SIGNATURE) -> Signature:
        """A signature of the route's model and version. Cheap after the first call."""

    def predict(self, route: Route, signature_name: str, inputs: Tensors, deadline: float | None) -> Tensors:
        """Run tensors that have the signature's types. The outputs may be read-only."""

    def infer(self, route: Route, method: str, request: Any, deadline: float) -> Any:
        """Answer a message of gRPC's Predict, Classify, Regress or MultiInference with its reply."""

    def close(self) -> None:
        """Finish the calls on the runtime's own ports."""
