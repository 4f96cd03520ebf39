"""How the runner and a worker end."""

import signal
import threading
from collections.abc import Callable

from mms.system import processes

_PATIENCE_S = 20.0


def stop_signal() -> threading.Event:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    return stopping


def finish(close: Callable[[], object]) -> None:
    """Exit once `close` returns. A batch that takes too long is left to run again."""
    closing = threading.Thread(target=close, daemon=True)
    closing.start()
    closing.join(_PATIENCE_S)
    processes.exit_now(0)
