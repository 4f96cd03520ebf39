"""What the runtimes that call a Python library share."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from mms.core.errors import Error, InvalidArgument
from mms.core.signature import Signature, Tensor
from mms.instance import user_code

# Libraries raise these for values that they cannot take.
_BAD_INPUT = (ValueError, TypeError, LookupError)


class LibraryModel:
    """A library need not be thread-safe, so calls take turns."""

    signatures: dict[str, Signature]

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._turn = threading.Lock()

    def fault(self) -> str | None:
        return None

    def batching_obstacle(self, signature: str) -> str | None:
        return None

    @contextlib.contextmanager
    def calling(self, *bad_input: type[Exception]) -> Iterator[None]:
        try:
            with self._turn:
                yield
        except Error:
            raise
        except Exception as cause:
            if isinstance(cause, _BAD_INPUT + bad_input) and not user_code.resource_lacking(cause):
                # TorchScript puts a traceback before the cause.
                text = str(cause).strip().rpartition("\nRuntimeError: ")[2]
                raise InvalidArgument(f"{type(cause).__name__}: {text}") from None
            raise user_code.as_error(cause) from None


def version_notes(
    package: str,
    saved: str | None,
    running: str,
    file: str = "a requirements.txt beside it, and load their folder",
) -> list[str]:
    if not saved or saved.partition("+")[0] == running.partition("+")[0]:
        return []
    return [
        f"The model was saved with {package} {saved}, and runs on {running}."
        f" Its answers may differ. To match them, put {package}=={saved.partition('+')[0]} in {file}"
    ]


def to_tensor(result: Any) -> Tensor:
    array = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
    if array.dtype.hasobject and not any(isinstance(each, str | bytes) for each in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind in "biuf":
        return array.view(array.dtype.name)
    if array.dtype.hasobject and any(isinstance(each, dict | list | tuple | set) for each in array.flat):
        raise Error(
            "the model's result has nested objects, which no tensor can hold; serve it with a handler"
        )
    items = (each if isinstance(each, bytes) else str(each).encode() for each in array.flat)
    return np.fromiter(items, object, array.size).reshape(array.shape)


def dtype_of(tensor: Tensor) -> str:
    return "string" if tensor.dtype.hasobject else tensor.dtype.name
