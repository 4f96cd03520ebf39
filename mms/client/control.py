"""Commands to the supervisor."""

import contextlib

from mms.core.errors import NotServing, from_wire
from mms.ipc.frames import Channel, Header
from mms.ipc.paths import Paths


def ask(paths: Paths, command: str, timeout_s: float | None = None, /, **arguments: object) -> Header:
    """Blocks until the supervisor has done it, and raises the Error that it reports, or TimeoutError."""
    try:
        with contextlib.closing(Channel.connect(paths.control, timeout_s)) as channel:
            channel.send({"command": command, **arguments})
            answer, _ = channel.receive()
    except TimeoutError:
        raise
    except OSError:
        raise NotServing("The server is stopping.") from None
    if "error" in answer:
        raise from_wire(answer)
    return answer
