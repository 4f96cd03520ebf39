"""What a predictor's process provides besides arguments."""

import importlib.util
import logging
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType

import mms
from mms.system import processes

_OUR_CODE = f"{Path(mms.__file__).parent}/"


def provide_logger(level: str) -> None:
    """Make `cortex_internal.lib.log.logger` importable, unless the project brings that package."""
    if importlib.util.find_spec("cortex_internal"):
        return
    logger = logging.getLogger("cortex")
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(level.upper())
    logger.propagate = False
    top, lib, log = map(ModuleType, ("cortex_internal", "cortex_internal.lib", "cortex_internal.lib.log"))
    vars(top).update(lib=lib, __path__=[])
    vars(lib).update(log=log, __path__=[])
    vars(log).update(logger=logger)
    sys.modules.update({each.__name__: each for each in (top, lib, log)})


def watch_threads() -> None:
    """End the instance when a thread dies in the server's code: a new one is better than half of one."""
    report = threading.excepthook

    def on_death(death: threading.ExceptHookArgs) -> None:
        report(death)
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(death.exc_traceback))
        if death.exc_type is not SystemExit and any(file.startswith(_OUR_CODE) for file in files):
            print("a background thread died in the server's code, so the instance ends", file=sys.stderr)
            processes.exit_now(1)

    threading.excepthook = on_death
