import time
from datetime import UTC, datetime
from typing import Any

from mms.cli import output, remote
from mms.core.logs import printable
from mms.settings import parsers

_MAX_LINES = 1000  # The server gives no more at once.
_POLL_S = 0.25


class Tail:
    """The log of one model, or of all, from where the last read ended."""

    def __init__(self, server: remote.Remote, name: str | None) -> None:
        self._server, self._name, self._after = server, name, 0

    def read(self, limit: int = _MAX_LINES) -> list[dict[str, Any]]:
        query = {"model": self._name, "after": self._after, "limit": max(limit, 1)}
        reply = self._server.call("GET", "/logs", params=query)
        has_restarted = reply["next"] < self._after
        self._after = 0 if has_restarted else reply["next"]
        return list(reply["lines"][:limit])


def run(argv: list[str]) -> int:
    parser = remote.Command("logs", "Print the recent log of a running server, or of one model.")
    add, count = parser.add_argument, remote.checked(parsers.integer(0, _MAX_LINES))
    add("name", nargs="?", type=remote.model_name, metavar="NAME")
    add("-f", "--follow", action="store_true", help="Go on printing new lines.")
    add("-n", "--lines", type=count, default=100, metavar="N", help="Recent lines to print. Default: 100.")
    arguments = parser.parse_args(argv)
    server = remote.Remote(arguments)
    tail = Tail(server, arguments.name)
    lines = tail.read(arguments.lines)
    # A model that failed to load has lines and is not listed, and one that is followed may be yet to come.
    if arguments.name and not lines and not arguments.follow:
        server.call("GET", remote.model_path(arguments.name, "all"))
    while True:
        for line in lines:
            output.print_result(arguments.json, line, _as_text(line))
        if not arguments.follow:
            return 0
        time.sleep(_POLL_S)
        lines = tail.read()


def _as_text(line: dict[str, Any]) -> str:
    when = datetime.fromtimestamp(line["time"], UTC).isoformat(timespec="milliseconds")
    model = f" [{line['model']}]" if line["model"] else ""
    return printable(f"{when} {line['level']}{model} {line['message']}")
