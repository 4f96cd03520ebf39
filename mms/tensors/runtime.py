"""What a framework has to offer, so that every protocol can serve its models."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from mms.core.signature import Signature, Tensors


class Runtime(Protocol):
    """One loaded version of a model. It must be safe to use from many threads."""

    @property
    def signatures(self) -> Mapping[str, Signature]: ...

    @property
    def can_batch(self) -> bool:
        """False if the rows of several calls must not be run as one."""

    def run(self, signature: str, inputs: Tensors, deadline: float | None, outputs: Sequence[str]) -> Tensors:
        """Compute the named outputs, which may be read-only, or raise Error.

        `inputs` has exactly the signature's names. `deadline` is a `time.monotonic()` value.
        """


class TfServingNative:
    """The base of runtimes whose models have SignatureDefs, and so can classify and regress."""

    checks_methods = False  # A signature then serves only the method that it was exported for.

    @property
    def signature_defs(self) -> dict[str, Any]:
        """The SignatureDefs by name, in protobuf's JSON form."""
        raise NotImplementedError
