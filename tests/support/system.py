"""Ports, waiting and paths for tests that run real processes."""

import socket
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MMS = str(Path(sys.executable).with_name("mms"))
CLIENTS = Path(sys.prefix, "clients", "bin")  # `make check-models` creates this environment.


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, what="the condition", timeout=60):
    """Return the first truthy result of `condition()`."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"gave up waiting for {what}"
        time.sleep(min(0.02 + waited / 10, 0.15))  # Polling takes CPU time from what it waits for.
    return result
