"""Imports libraries once, and forks an instance whenever the supervisor asks.

A template holds no thread, session or CUDA context, because none of them survives a fork.
"""

import functools
import gc
import importlib
import os
import pickle
import socket
import sys
from typing import NoReturn

from mms.catalog import RUNTIMES, RuntimeSpec, Trait
from mms.instance import forking, imports, preimported
from mms.instance import main as instance
from mms.ipc.frames import Channel
from mms.ipc.templates import REQUEST_PATH, TemplateSpec
from mms.system import processes


def main(supervisor: int, control: Channel) -> None:
    processes.die_with_parent(supervisor)
    processes.set_process_name("mms-template")
    gc.disable()  # Imports make little garbage, and `forking` collects that before the next fork.
    _prepare(pickle.loads(control.receive()[1]))
    control.send({})
    forking.serve(control.socket, functools.partial(_live, supervisor), lambda: _import(control))


def _live(supervisor: int, channel: Channel) -> NoReturn:
    gc.enable()
    instance.run(supervisor, channel)


def _prepare(spec: TemplateSpec) -> None:
    if spec.runtime:
        _preload(RUNTIMES[spec.runtime])
    os.environ.update(spec.environment)
    for module in spec.server_modules:
        importlib.import_module(module)
    if spec.libraries:
        del sys.argv[1:]
        os.chdir("/")  # A library must not take the server's working folder for the model's.
        imports.activate(spec.import_path)
        os.environ.update(spec.assignments)
    preimported.begin(spec)


def _preload(runtime: RuntimeSpec) -> None:
    importlib.import_module(REQUEST_PATH)  # The template of handlers does without it.
    if Trait.PORTS in runtime.traits:
        importlib.import_module("mms.instance.ports")
    importlib.import_module(runtime.module).preload()  # It comes last, because it may trim the heap.


def _import(control: Channel) -> None:
    """An import cannot be undone, so a template that one has made unfit ends."""
    for module in control.receive()[0]["modules"]:
        if problem := preimported.add(module):
            control.send({"module": module, "problem": problem})
            processes.exit_now(0)
    control.send({})


if __name__ == "__main__":
    main(int(sys.argv[1]), Channel(socket.socket(fileno=int(sys.argv[2]))))
