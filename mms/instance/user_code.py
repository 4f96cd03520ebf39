"""What all conventions share: importing user code, and making sense of what it raises."""

import importlib.util
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from mms.core import logs
from mms.core.errors import Error, Exhausted, Resource, shortened
from mms.instance import gpu
from mms.instance.fork_guard import exit_if_forked
from mms.service import PredictionException

running = threading.local()  # Its `requests` are those that the thread is answering.


def import_file(path: str) -> ModuleType:
    name = Path(path).stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    # It is registered so that pickle finds its classes, unless that would hide a module that is in use.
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
    suffix = f"{logs.request_mark}{ids}\n" if ids else "\n"
    lines = (shortened(each, 4096) for each in shortened(describe_failure(cause), 65536).split("\n"))
    sys.stderr.write("".join(line + suffix for line in lines))
    exit_if_forked(1)


def as_error(cause: Exception, status: int = 500) -> Error:
    """The reply to an exception out of user code. `status` is the convention's own for the unexpected."""
    if isinstance(cause, Error):
        return cause
    if isinstance(cause, PredictionException):
        return Error(str(cause.message), checked_status(cause.error_code))
    falcon = sys.modules.get("falcon")  # Only a script that has imported it can raise its errors.
    if falcon and isinstance(cause, falcon.HTTPError):
        http: Any = cause
        code = int(str(getattr(http.status, "value", http.status))[:3])
        return Error(": ".join(filter(None, (http.title, http.description))), code)
    report(cause)
    if resource := resource_lacking(cause):
        return Exhausted(f"the handler raised {cause!r}", resource)
    return Error(f"{type(cause).__name__}: {cause}", status)


def resource_lacking(cause: Exception) -> Resource | None:
    if isinstance(cause, MemoryError):
        return Resource.MEMORY
    return Resource.GPU_MEMORY if gpu.is_out_of_memory(cause) else None


def checked_status(code: object) -> int:
    return int(code) if isinstance(code, int) and 200 <= code <= 599 else 500
