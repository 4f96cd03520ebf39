"""The gunicorn master."""

import os
import sys
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from mms.frontend import worker
from mms.frontend.app import Application
from mms.ipc import helper_process
from mms.ipc.paths import Paths
from mms.settings.server import Settings
from mms.system import processes

_IN_MEMORY = "/dev/shm"


class _Logger(Logger):  # type: ignore[misc]
    """Sends gunicorn's lines to our one stream."""

    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True


class _Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, paths: Paths, listener: int) -> None:
        self._settings, self._paths, self._listener = settings, paths, listener
        super().__init__()

    def load_config(self) -> None:
        workers = self._settings.http_workers or min(max(processes.available_cpus() // 2, 1), 8)
        options = {
            **worker.options(workers, self._settings),
            "bind": f"fd://{self._listener}",
            # Heartbeat files are empty, but on a full disk even making or touching one can fail.
            "worker_tmp_dir": _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else str(self._paths.run),
            "control_socket_disable": True,
            "logger_class": _Logger,
            "loglevel": "debug" if self._settings.log_level == "debug" else "warning",
            "post_worker_init": lambda _: processes.set_process_name("mms-http"),
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        return Application(self._settings, self._paths)


if __name__ == "__main__":
    _Gunicorn(*helper_process.begin("mms-gunicorn"), listener=int(sys.argv[2])).run()
