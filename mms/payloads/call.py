"""What a format decodes for, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from mms.core.errors import UnsupportedMediaType
from mms.core.signature import Batch, Signature, TensorSpec

# Any of these makes an object a request of TF Serving's or MLflow's, and not a record.
REQUEST_KEYS = {"instances", "inputs", "examples", "dataframe_split", "dataframe_records"}


@dataclass(frozen=True, slots=True)
class Target:
    verb: str
    signature: Callable[[], Signature]  # It is lazy, because a request in TF Serving's own JSON needs none.
    is_field: bool = False  # The payload is one of several fields of a form.
    is_by_name: bool = False  # A header picks the columns, even if there is only one input.

    @property
    def list_key(self) -> str:
        return "instances" if self.verb == "predict" else "examples"

    def only_input(self) -> TensorSpec | None:
        """The lone input, if there is one. Classify and regress have none, as they take named features."""
        specs = list(self.signature().inputs.values()) if self.verb == "predict" else []
        return specs[0] if len(specs) == 1 and not self.is_by_name else None

    def takes_one_string(self) -> bool:
        spec = self.only_input()
        return spec is not None and spec.dtype == "string"

    def require_predict(self, what: str) -> None:
        if self.verb != "predict":
            raise UnsupportedMediaType(f"{self.verb} takes JSON or CSV. Send {what} to predict.")


@dataclass(frozen=True, slots=True)
class Document:
    """A request in TF Serving's JSON: the caller's own, or examples for classify or regress."""

    body: bytes


Call: TypeAlias = Document | Batch
