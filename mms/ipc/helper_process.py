"""How a helper process of the server starts."""

import pickle
import sys

from mms.core import logs
from mms.ipc.paths import Paths
from mms.settings.server import Settings
from mms.system import processes


def begin(process_name: str) -> tuple[Settings, Paths]:
    """The settings arrive on standard input, which keeps the token out of `ps`."""
    processes.die_with_parent(int(sys.argv[1]))
    processes.set_process_name(process_name)
    settings, paths = pickle.load(sys.stdin.buffer)
    logs.configure(settings.log_level, settings.log_format, settings.token)
    return settings, paths
