"""The life of an instance: it takes a spec, loads the model, reports, serves and exits."""

import contextlib
import errno
import faulthandler
import os
import pickle
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

from mms.catalog import Trait
from mms.core import logs
from mms.core.errors import Code, Error, Exhausted, Resource, StatusError, to_wire
from mms.instance import fork_guard, forking, gpu, metrics, precedence, preimported, thread_pools, user_code
from mms.instance.dispatcher import Dispatcher
from mms.instance.loaded_model import LoadedModel
from mms.instance.warm_up import warm_up
from mms.ipc.counters import RunningRequests, heartbeat_s
from mms.ipc.frames import Channel, FrameError
from mms.ipc.plan import Device, InstanceSpec
from mms.system import processes


def run(supervisor: int, control: Channel, preloaded: LoadedModel | None = None) -> NoReturn:
    """`preloaded` is what a parent has loaded already, for `preload_model`."""
    code = 1
    try:
        processes.die_with_parent(supervisor)
        faulthandler.enable()
        control.socket.set_inheritable(False)
        _live(supervisor, control, pickle.loads(control.receive()[1]), preloaded)
    except FrameError:
        code = 0  # The load was cancelled.
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        processes.exit_now(code)


def _live(supervisor: int, control: Channel, spec: InstanceSpec, preloaded: LoadedModel | None) -> None:
    plan = spec.plan
    processes.set_process_name(f"mms:{plan.name}")
    fork_guard.mark_instance()
    logs.request_mark = spec.request_mark
    _write_stacks_on_signal(spec)
    metrics.open_in(spec.paths.instance(spec.id))
    try:
        if not preloaded:
            os.environ.update(plan.environment | spec.device.environment)
        if not spec.is_parent:
            thread_pools.resize(plan, bool(preloaded))
        modules_before = len(sys.modules)
        model = preloaded or _load(spec, control)
        fork_guard.exit_if_forked()
        if not spec.is_parent:
            uses_gpu = gpu.confirm(spec)
            warm_up(plan, model.answer)
            fork_guard.exit_if_forked()
            running = RunningRequests(spec.paths.activity(spec.id), plan.slots)
            dispatcher = Dispatcher(spec, model, running)
    except Exception as cause:
        fork_guard.exit_if_forked(1)
        control.send(to_wire(_explain(cause, spec.device)))
        return
    imported = preimported.imported_since(modules_before, plan.preimports) if plan.preimports else []
    if spec.is_parent:
        control.send({"can_fork": len(os.listdir("/proc/self/task")) == 1, "imported": imported})
        forking.serve(control.socket, lambda channel: run(supervisor, channel, model))
        return
    for note in model.notes:
        print(note)
    running.beat()
    control.send(
        {"uses_gpu": uses_gpu, "signatures": model.signatures(), "imported": imported, "notes": model.notes}
    )
    control.socket.settimeout(heartbeat_s(plan.settings.timeout))
    # A handler with one thread keeps the one that loaded it. Otherwise requests stay off the main
    # thread, whose allocations would dirty the heap that is shared with the template.
    duties: list[Callable[[], None]] = [
        dispatcher.work,
        lambda: _send_heartbeats(control, running, dispatcher, model),
    ]
    here, beside = duties if Trait.USER_CODE in plan.traits and plan.threads == 1 else reversed(duties)
    threading.Thread(target=beside, daemon=True).start()
    here()


def _write_stacks_on_signal(spec: InstanceSpec) -> None:
    """The handler is in C, so it also runs while native code holds the interpreter."""
    with contextlib.suppress(OSError):
        file = os.open(spec.paths.stacks(spec.id), os.O_WRONLY | os.O_CREAT, 0o600)
        faulthandler.register(processes.STACKS_SIGNAL, file, all_threads=True, chain=True)


def _load(spec: InstanceSpec, control: Channel) -> LoadedModel:
    def give_up(reason: str) -> NoReturn:
        fork_guard.exit_if_forked()
        control.send({"wrong_template": reason})
        processes.exit_now(0)

    with precedence.guarded(spec.plan, give_up):
        return LoadedModel(spec)


def _explain(cause: Exception, device: Device) -> Error:
    if isinstance(cause, StatusError):
        # The request was fine, whatever code TensorFlow gives to a broken model.
        is_short = cause.code is Code.RESOURCE_EXHAUSTED
        return gpu.shortage(cause.message, device) if is_short else Error(cause.message)
    if isinstance(cause, Error):
        return cause
    lacks_memory = getattr(cause, "errno", None) == errno.ENOMEM
    if resource := Resource.MEMORY if lacks_memory else user_code.resource_lacking(cause):
        return Exhausted(f"the model ran out of memory while loading: {cause!r}", resource)
    return Error(user_code.describe_failure(cause))


def _send_heartbeats(
    control: Channel, running: RunningRequests, dispatcher: Dispatcher, model: LoadedModel
) -> None:
    """The supervisor hangs up to say stop, and the process then exits."""
    with contextlib.suppress(ConnectionError):
        while True:
            running.beat()
            with contextlib.suppress(TimeoutError):
                control.receive()
    try:
        dispatcher.finish()
        model.close()
    finally:
        processes.exit_now(0)


if __name__ == "__main__":
    run(int(sys.argv[1]), Channel(socket.socket(fileno=int(sys.argv[2]))))
