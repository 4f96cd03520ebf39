"""What a server with no models holds."""

import contextlib
import re
import time
from pathlib import Path

import psutil

PROCESSES, DESCRIPTORS, PORTS, FILES = "processes", "descriptors", "listening ports", "files"
MEMORY = "anonymous memory (PSS, MiB)"
# Python's allocator keeps some of what it has used. Everything else must come back exactly.
TOLERANCES = {PROCESSES: 0, DESCRIPTORS: 0, PORTS: 0, FILES: 0, MEMORY: 16}

_STEADY_READINGS = 5
_PATIENCE_S = 35  # a dead master's workers have 26 s to leave


def settled(server, folder):
    """The levels once the counts have stopped moving, or as they are when patience ends."""
    readings, deadline = [], time.monotonic() + _PATIENCE_S
    while True:
        for _ in range(8):  # A new front-end worker opens its files at its first request.
            server.get("/models")
        time.sleep(0.2)
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            readings.append(_read(server, folder))
        counts = [{**each, MEMORY: None} for each in readings[-_STEADY_READINGS:]]
        if (counts and counts == counts[:1] * _STEADY_READINGS) or time.monotonic() > deadline:
            return readings[-1]


def _read(server, folder):
    processes = [psutil.Process(server.process.pid), *server.descendants()]
    sockets = [each for process in processes for each in process.net_connections()]
    return {
        PROCESSES: len(processes),
        DESCRIPTORS: sum(each.num_fds() for each in processes),
        PORTS: len({each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}),
        FILES: len(list(folder.rglob("*"))),
        MEMORY: sum(map(_anonymous_kib, processes)) // 1024,
    }


def _anonymous_kib(process):
    """Libraries' pages are left out, because their share changes with whatever else runs on the host."""
    return int(re.search(r"Pss_Anon: *(\d+)", Path(f"/proc/{process.pid}/smaps_rollup").read_text())[1])
