"""What a framework has to offer, so that every protocol can serve its models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from mms.core.signature import Signature, Tensors


class Runtime(Protocol):
    """One loaded version of a model. It must be safe to use from many threads."""

    @property
    def signatures(self) -> Mapping[str, Signature]: ...

    def fault(self) -> str | None:
        """Why it can answer no request at all, if that is so."""

    def batching_obstacle(self, signature: str) -> str | None:
        """Why calls must not be merged, if the model's structure shows it. Otherwise trials decide.

        Trials run the model on rows that no caller sent, so a signature that keeps state must say so here.
        """

    def run(self, signature: str, inputs: Tensors, deadline: float | None, outputs: Sequence[str]) -> Tensors:
        """Compute the named outputs, which may be read-only, or raise Error.

        `inputs` has the signature's names, less any omissible ones and with any optional ones.
        `deadline` is a `time.monotonic()` value.
        """


class TfServingNative:
    """The base of runtimes whose models have SignatureDefs, and so can classify and regress."""

    checks_methods = False  # A signature then serves only the method that it was exported for.

    @property
    def signature_defs(self) -> dict[str, Any]:
        """The SignatureDefs by name, in protobuf's JSON form."""
        raise NotImplementedError


class Blob(NamedTuple):
    is_image: bool  # Otherwise it is audio.
    data: bytes


class TakesDocuments:
    """The base of runtimes whose library has a request format of its own, for the invoke routes."""

    csv_columns: tuple[Sequence[str], bool] = ((), False)  # These are its names, and whether any is text.

    def answer(self, document: Any, signature: str) -> Any:
        """From what `payloads.documents` decodes, to a value that JSON can hold. Raises Error."""
        raise NotImplementedError


class GeneratesText:
    """The base of runtimes that answer a text with a text."""

    def generate(self, text: str, parameters: dict[str, Any], send: Callable[[str], bool] | None) -> str:
        """It may `send` pieces as they come, until that returns False. The result is what it has not sent."""
        raise NotImplementedError
