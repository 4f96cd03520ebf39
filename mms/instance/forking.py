"""Forks an instance whenever the supervisor sends the descriptors for one."""

import gc
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from mms.ipc.frames import Channel
from mms.ipc.templates import IMPORT


def serve(
    requests: socket.socket, live: Callable[[Channel], NoReturn], grow: Callable[[], None] | None = None
) -> None:
    """Returns when the supervisor hangs up. Each fork calls `live` with its own channel to the supervisor."""
    is_frozen = False
    while (request := socket.recv_fds(requests, 1, 2))[0]:
        kind, descriptors, *_ = request
        if grow and kind == IMPORT:
            grow()
            is_frozen = False
            continue
        if not is_frozen:
            gc.collect()
            gc.freeze()  # A fork's collector would otherwise write to every shared page.
            is_frozen = True
        try:
            _fork_twice(requests, live, *descriptors)
        except OSError as error:
            os.write(descriptors[1], f"cannot fork: {error}\n".encode())
        for descriptor in descriptors:
            os.close(descriptor)


def _fork_twice(
    requests: socket.socket, live: Callable[[Channel], NoReturn], control: int, output: int
) -> None:
    """The middle process exits, so the supervisor adopts the instance and this process can die unmissed."""
    if middle := os.fork():
        os.waitpid(middle, 0)
        return
    try:
        middle = os.getpid()
        if os.fork() == 0:
            requests.close()
            live(_detach(middle, control, output))
    finally:
        os._exit(0)


def _detach(middle: int, control: int, output: int) -> Channel:
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    while os.getppid() == middle:  # A death signal set now would fire when the middle process exits.
        time.sleep(0.0005)
    _reseed()
    channel = Channel(socket.socket(fileno=control))
    channel.send({"pid": os.getpid()})
    return channel


def _reseed() -> None:
    """Only `random` reseeds itself after a fork."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        generator.seed()
