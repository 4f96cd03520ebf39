"""What all conventions share: importing user code, and making sense of what it returns or raises."""

import importlib.util
import json
import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from mms.core.errors import Error, Exhausted
from mms.core.logs import REQUEST_MARK
from mms.instance import gpu
from mms.instance.fork_guard import exit_if_forked
from mms.service import PredictionException

running = threading.local()  # `requests` are those that the thread is answering

_BINARY = (bytes, bytearray, memoryview)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\xa0-\xff]*")


def import_file(path: str) -> ModuleType:
    name = Path(path).stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    # Registered so that pickle finds its classes, unless that would hide a module that is in use.
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def describe_failure(cause: BaseException) -> str:
    """The exception, then the part of its traceback that is the user's."""
    summary = traceback.TracebackException.from_exception(cause)
    ours = (str(Path(__file__).parents[1]) + "/", "<frozen ")
    theirs = [frame for frame in summary.stack if not frame.filename.startswith(ours)]
    summary.stack = traceback.StackSummary.from_list(theirs or summary.stack)
    return f"{type(cause).__name__}: {cause}\n{''.join(summary.format())}".rstrip()


def report(cause: Exception) -> None:
    """Print a traceback, with the ids of this thread's requests on each line. A fork then exits."""
    ids = ",".join(
        filter(None, (each.headers.get("x-request-id") for each in getattr(running, "requests", ())))
    )
    suffix = f"{REQUEST_MARK}{ids}\n" if ids else "\n"
    sys.stderr.write("".join(line + suffix for line in describe_failure(cause).split("\n")))
    exit_if_forked(1)


def as_error(cause: Exception, status: int = 500) -> Error:
    """The reply to an exception out of user code. `status` is the convention's own for the unexpected."""
    if isinstance(cause, Error):
        return cause
    if isinstance(cause, PredictionException):
        return Error(str(cause.message), checked_status(cause.error_code))
    falcon = sys.modules.get("falcon")  # only a script that has imported it can raise its errors
    if falcon and isinstance(cause, falcon.HTTPError):
        http: Any = cause
        code = int(str(getattr(http.status, "value", http.status))[:3])
        return Error(": ".join(filter(None, (http.title, http.description))), code)
    report(cause)
    if isinstance(cause, MemoryError) or gpu.is_out_of_memory(cause):
        return Exhausted(f"the handler raised {cause!r}")
    return Error(f"{type(cause).__name__}: {cause}", status)


def checked_status(code: object) -> int:
    return int(code) if isinstance(code, int) and 200 <= code <= 599 else 500


def checked_header(name: str, value: object) -> str:
    text = str(value)
    if not _HEADER_VALUE.fullmatch(text):
        raise Error(f"the handler set {name} to {text!r:.80}, which cannot be sent in a header")
    return text


def to_bytes(value: object) -> bytes:
    """Text as UTF-8, bytes as they are, anything else as JSON."""
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, _BINARY):
        return bytes(value)
    return _JSON.encode(value).encode()


def to_body(value: Any) -> bytes | Iterator[bytes]:
    """As `to_bytes`, but an iterator streams."""
    return _stream(value) if hasattr(value, "__next__") else to_bytes(value)


def _stream(chunks: Iterable[object]) -> Iterator[bytes]:
    try:
        for chunk in chunks:
            yield to_bytes(chunk)
    finally:
        if close := getattr(chunks, "close", None):
            close()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # arrays and scalars of NumPy and PyTorch
        return value.tolist()
    raise TypeError(f"the handler returned a {type(value).__name__}, which cannot be written as JSON")


_JSON = json.JSONEncoder(default=_plain)
