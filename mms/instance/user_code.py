"""What all conventions share: importing user code, and making sense of what it raises."""

import importlib.util
import inspect
import logging
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, ModuleType
from typing import Any

from mms.core import logs
from mms.core.errors import Error, Exhausted, Resource, shortened
from mms.instance import gpu
from mms.instance.advice import advise
from mms.instance.fork_guard import exit_if_forked
from mms.ipc.plan import Plan
from mms.service import PredictionException

running = threading.local()  # Its `requests` are those that the thread is answering.
_plan: Plan | None = None
_ASYNC = (CoroutineType, AsyncGeneratorType)


def prepare(plan: Plan) -> None:
    """Make the process look to user code as if it had been started for that code alone."""
    global _plan
    _plan = plan
    sys.argv[:] = [plan.entry or plan.name]
    sys.orig_argv[1:] = sys.argv
    # Handlers expect INFO to be logged. A handler on the root would turn their own `basicConfig` off.
    logging.getLogger("mms").setLevel(logging.WARNING)
    logging.getLogger().setLevel(logging.INFO)
    if logging.lastResort:
        logging.lastResort.setLevel(logging.NOTSET)


def import_file(path: str) -> ModuleType:
    name = Path(path).stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    # It is registered so that pickle finds its classes, unless that would hide a module that is in use.
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def require_arguments(function: Callable[..., object], count: int, problem: str, status: int = 500) -> None:
    """Raises Error, which starts with `problem`, if no call with this many arguments can succeed."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)  # A decorator may supply arguments.
    except (TypeError, ValueError):  # Native functions may have none.
        return
    try:
        signature.bind(*range(count))
    except TypeError:
        raise Error(f"{problem}, but it takes {signature}", status) from None


def yields(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def finished(result: Any) -> Any:
    """The result of a call to user code, as if an `async def` had been a plain one."""
    if type(result) not in _ASYNC:
        return result
    from mms.instance import coroutines  # Most instances do without asyncio.

    if isinstance(result, AsyncGeneratorType):
        return coroutines.iterate(result)
    return finished(coroutines.run(result))


def _headline(cause: BaseException) -> str:
    advice = advise(cause, _plan) if _plan else ""
    return f"{type(cause).__name__}: {str(cause).rstrip('.') if advice else cause}{advice}"


def describe_failure(cause: BaseException) -> str:
    """The exception, then the part of its traceback that is the user's."""
    summary = traceback.TracebackException.from_exception(cause)
    ours = (str(Path(__file__).parents[1]) + "/", "<frozen ")
    theirs = [frame for frame in summary.stack if not frame.filename.startswith(ours)]
    summary.stack = traceback.StackSummary.from_list(theirs or summary.stack)
    return f"{_headline(cause)}\n{''.join(summary.format())}".rstrip()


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
    return Error(_headline(cause), status)


def as_batch_error(cause: Exception, count: int, status: int = 500) -> Error:
    """As `as_error`, for all of `count` callers. An exception's text may quote the request of any of them."""
    error = as_error(cause, status)
    if count == 1 or _is_for_callers(cause):
        return error
    if isinstance(cause, Error):
        report(cause)
    advice = advise(cause, _plan) if _plan else ""
    return error.reworded(
        f"{type(cause).__name__} in a batch of {count} requests. Its text is in the model's log{advice}"
    )


def _is_for_callers(cause: Exception) -> bool:
    falcon = sys.modules.get("falcon")
    return isinstance(cause, (PredictionException, falcon.HTTPError) if falcon else PredictionException)


def resource_lacking(cause: Exception) -> Resource | None:
    if isinstance(cause, MemoryError):
        return Resource.MEMORY
    return Resource.GPU_MEMORY if gpu.is_out_of_memory(cause) else None


def checked_status(code: object) -> int:
    return int(code) if isinstance(code, int) and 200 <= code <= 599 else 500
