"""Loads a runtime's libraries once, and forks an instance whenever the supervisor asks.

A template holds no thread, session or CUDA context, because none of them survives a fork.
"""

import importlib
import socket
import sys

from mms.catalog import INVOKE, PROTOCOLS, RUNTIMES, RuntimeSpec, Trait
from mms.instance import forking
from mms.instance import main as instance
from mms.system import processes


def main(kind: str, supervisor: int, requests: socket.socket) -> None:
    processes.die_with_parent(supervisor)
    processes.set_process_name("mms-template")
    if runtime := RUNTIMES.get(kind):
        _preload(runtime)
    requests.sendall(b"r")
    forking.serve(requests, lambda channel: instance.run(supervisor, channel))


def _preload(runtime: RuntimeSpec) -> None:
    from mms.payloads import table  # The template of handlers does without it.

    table.preload()
    importlib.import_module(PROTOCOLS[INVOKE].module)
    if Trait.PORTS in runtime.traits:
        importlib.import_module("mms.instance.ports")
    importlib.import_module(runtime.module).preload()  # It comes last, because it may trim the heap.


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), socket.socket(fileno=int(sys.argv[3])))
