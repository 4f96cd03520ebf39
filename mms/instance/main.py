"""The life of an instance: take an spec, load it, report, serve, exit."""

import contextlib
import errno
import faulthandler
import importlib
import os
import pickle
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn, TypeAlias

from mms.core.errors import Code, Error, Exhausted, PortTaken, StatusError
from mms.instance import fork_guard, forking, gpu, imports, metrics, user_code
from mms.instance.conventions import CONVENTIONS, BatchHandler, open_handler, run_one
from mms.instance.dispatcher import Dispatcher
from mms.instance.runtimes import RUNTIMES, open_runtime
from mms.instance.warm_up import warm_up
from mms.ipc.counters import RunningRequests, heartbeat_s
from mms.ipc.frames import Channel, FrameError
from mms.ipc.plan import InstanceSpec, Plan
from mms.system import processes
from mms.tensors.runtime import Runtime

Loaded: TypeAlias = tuple[Runtime, BatchHandler]


def run(supervisor: int, control: Channel, loaded: Loaded | None = None) -> NoReturn:
    """`loaded` is what a parent has loaded already, for `preload_model`."""
    code = 1
    try:
        processes.die_with_parent(supervisor)
        faulthandler.enable()
        control.socket.set_inheritable(False)
        _live(supervisor, control, pickle.loads(control.receive()[1]), loaded)
    except FrameError:
        code = 0  # the load was cancelled
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        processes.exit_now(code)


def _live(supervisor: int, control: Channel, spec: InstanceSpec, loaded: Loaded | None) -> None:
    plan = spec.plan
    processes.set_process_name(f"mms:{plan.name}")
    fork_guard.mark_instance()
    metrics.open_in(spec.paths.instance(spec.id))
    try:
        runtime, handler = loaded = loaded or _load(spec)
        fork_guard.exit_if_forked()
        if not spec.is_parent:
            uses_gpu = gpu.confirm(spec)
            warm_up(plan, lambda request: run_one(handler, request))
            fork_guard.exit_if_forked()
            activity = RunningRequests(spec.paths.activity(spec.id), plan.slots)
            dispatcher = Dispatcher(spec, runtime, handler, activity)
    except Exception as cause:
        fork_guard.exit_if_forked(1)
        error = _explain(cause)
        control.send(
            {"error": error.message, "status": error.status, "port_taken": isinstance(error, PortTaken)}
        )
        return
    if spec.is_parent:
        control.send({"can_fork": len(os.listdir("/proc/self/task")) == 1})
        forking.serve(control.socket, lambda channel: run(supervisor, channel, loaded))
        return
    activity.beat()
    control.send({"uses_gpu": uses_gpu})
    control.socket.settimeout(heartbeat_s(plan.settings.timeout))
    # A handler with one thread keeps the one that loaded it. Otherwise requests stay off the main
    # thread, whose allocations would dirty the heap that is shared with the template.
    duties: list[Callable[[], None]] = [
        dispatcher.work,
        lambda: _mind_supervisor(control, activity, dispatcher, runtime),
    ]
    here, beside = duties if plan.runs_user_code and plan.threads == 1 else reversed(duties)
    threading.Thread(target=beside, daemon=True).start()
    here()


def _load(spec: InstanceSpec) -> Loaded:
    plan = spec.plan
    os.environ.update(plan.environment | spec.device.environment)
    if plan.import_path:
        _enter_model(plan)
    runtime = open_runtime(spec)
    return runtime, open_handler(spec, runtime)


def _enter_model(plan: Plan) -> None:
    # Our own modules come first, while the server's libraries are the ones on the path.
    importlib.import_module(RUNTIMES[plan.runtime])
    importlib.import_module(CONVENTIONS[plan.convention])
    imports.activate(plan.import_path)
    os.chdir(plan.folder)
    # Bytecode is checked by size and whole seconds, so a quickly edited script could run stale.
    sys.dont_write_bytecode = True


def _explain(cause: Exception) -> Error:
    if isinstance(cause, StatusError):
        # The request was fine, whatever code TensorFlow gives to a broken model.
        return Exhausted(cause.message) if cause.code is Code.RESOURCE_EXHAUSTED else Error(cause.message)
    if isinstance(cause, Error):
        return cause
    if (
        isinstance(cause, MemoryError)
        or getattr(cause, "errno", None) == errno.ENOMEM
        or gpu.is_out_of_memory(cause)
    ):
        return Exhausted(f"the model ran out of memory while loading: {cause!r}")
    return Error(user_code.describe_failure(cause))


def _mind_supervisor(
    control: Channel, activity: RunningRequests, dispatcher: Dispatcher, runtime: Runtime
) -> None:
    """Show signs of life until the supervisor hangs up, which is its way to say stop."""
    with contextlib.suppress(ConnectionError):
        while True:
            activity.beat()
            with contextlib.suppress(TimeoutError):
                control.receive()
    try:
        dispatcher.finish()
        runtime.close()
    finally:
        processes.exit_now(0)


if __name__ == "__main__":
    run(int(sys.argv[1]), Channel(socket.socket(fileno=int(sys.argv[2]))))
