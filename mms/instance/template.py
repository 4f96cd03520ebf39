"""Loads a runtime's libraries once, and forks an instance whenever the supervisor asks.

A template holds no thread, session or CUDA context, because none of them survives a fork.
"""

import importlib
import socket
import sys

from mms.instance import forking
from mms.instance import main as instance
from mms.instance.runtimes import RUNTIMES
from mms.system import processes


def main(kind: str, supervisor: int, requests: socket.socket) -> None:
    processes.die_with_parent(supervisor)
    processes.set_process_name("mms-template")
    if kind in RUNTIMES:
        importlib.import_module(RUNTIMES[kind]).preload()
    requests.sendall(b"r")
    forking.serve(requests, lambda channel: instance.run(supervisor, channel))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), socket.socket(fileno=int(sys.argv[3])))
