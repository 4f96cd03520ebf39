"""Forks an instance whenever the supervisor sends the descriptors for one."""

import contextlib
import gc
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from mms.ipc.frames import Channel
from mms.ipc.templates import FORK, IMPORT
from mms.system import processes

Live = Callable[[Channel], NoReturn]


def serve(requests: socket.socket, live: Live, grow: Callable[[], None] | None = None) -> None:
    """Returns when the supervisor hangs up. Each fork calls `live` with its own channel to the supervisor.

    A large process takes tens of milliseconds to fork, so after each request a spare is forked for the next.
    """
    is_frozen, spare = False, None
    while (request := socket.recv_fds(requests, 1, 2))[0]:
        kind, descriptors, *_ = request
        if grow and kind == IMPORT:
            if spare:
                spare.close()  # It lacks the new modules, and exits on this.
            grow()
            is_frozen, spare = False, None
            continue
        if not is_frozen:
            gc.collect()
            gc.freeze()  # A fork's collector would otherwise write to every shared page.
            is_frozen = True
        try:
            if not (spare and _hand_over(spare, descriptors)):
                _hand_over(_fork_spare(requests, live, descriptors), descriptors)
        except OSError as error:
            os.write(descriptors[1], f"cannot fork: {error}\n".encode())
        for descriptor in descriptors:
            os.close(descriptor)
        spare = None
        if grow:  # A model's own parent forks seldom, and there may be hundreds of those.
            with contextlib.suppress(OSError):
                spare = _fork_spare(requests, live, [])


def _hand_over(spare: socket.socket, descriptors: list[int]) -> bool:
    """Return whether it was still there."""
    with spare, contextlib.suppress(ConnectionError):
        socket.send_fds(spare, [FORK], descriptors)
        return True
    return False


def _fork_spare(requests: socket.socket, live: Live, inherited: list[int]) -> socket.socket:
    """The middle process exits, so the supervisor adopts the instance and this process can die unmissed."""
    ours, theirs = socket.socketpair()
    with theirs:
        if middle := os.fork():
            os.waitpid(middle, 0)
            return ours
        try:
            middle = os.getpid()
            if os.fork() == 0:
                for descriptor in (requests.detach(), ours.detach(), *inherited):
                    os.close(descriptor)
                processes.set_process_name("mms-spare")
                if descriptors := socket.recv_fds(theirs, 1, 2)[1]:
                    theirs.close()
                    live(_detach(middle, *descriptors))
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
