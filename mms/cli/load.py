import argparse
import contextlib
import os
import sys
import threading
import time
from concurrent.futures import Future, wait
from typing import Any

from mms.cli import output, remote
from mms.cli.exits import WrongUsage
from mms.cli.logs import Tail
from mms.core.errors import BadRequest, Error, NoSuchModel
from mms.core.logs import printable
from mms.settings.declare import flag_name, read_table
from mms.settings.model import MODEL_SETTINGS

_QUIET_S = 1.0  # A model that loads sooner shows no progress.
_POLL_S = 0.25


def run(argv: list[str]) -> int:
    parser = remote.Command("load", "Load a model on a running server, and wait until it serves.")
    parser.add_argument("name", type=remote.model_name, metavar="NAME")
    parser.add_argument("url", metavar="URL", help="A folder, an archive or a remote location.")
    parser.add_version("Load it as this version, beside the name's others.")
    parser.add_table("settings of the model", MODEL_SETTINGS)
    arguments = parser.parse_args(argv)
    server, name, version = remote.Remote(arguments), arguments.name, arguments.version
    url = _location(server, arguments.url)
    request = {"model_name": name, "url": url, "model_version": version, **_settings(arguments)}

    began, tail, was_taken = time.monotonic(), Tail(server, name), _is_taken(server, name, version)
    tail.read(0)
    loading: Future[Any] = Future()
    # Only a synchronous load leaves nothing behind if it fails.
    sender = threading.Thread(target=_send, args=(remote.Remote(arguments), request, loading), daemon=True)
    try:
        sender.start()
        if not wait([loading], _QUIET_S).done:
            _show_progress(name, tail, loading, began)
    except KeyboardInterrupt:
        if not was_taken:  # Otherwise the name is another model's, and this request is being refused.
            _cancel(server, remote.model_path(name, version), loading)
            print(f"Cancelled the load of {name}.", file=sys.stderr)
        raise
    reply = loading.result()
    stopped = (
        f" The replay gate keeps requests from it: {each}." for each in reply.get("stopped", {}).values()
    )
    output.print_result(
        arguments.json, reply, f"Loaded {name} in {time.monotonic() - began:.1f} s.{''.join(stopped)}"
    )
    return 0


def _location(server: remote.Remote, url: str) -> str:
    """A relative path that is not here may be an entry of the server's store, so it stays as it is."""
    return os.path.abspath(url) if server.is_local and os.path.exists(url) else url


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in MODEL_SETTINGS}
    try:
        return read_table(given, MODEL_SETTINGS, flag_name)
    except BadRequest as error:
        raise WrongUsage(error.message) from None


def _is_taken(server: remote.Remote, name: str, version: str | None) -> bool:
    try:
        models = server.call("GET", remote.model_path(name, "all"))
    except NoSuchModel:
        return False
    return any(each["status"] != "FAILED" and version in (None, each.get("modelVersion")) for each in models)


def _send(server: remote.Remote, request: dict[str, Any], loading: Future[Any]) -> None:
    try:
        loading.set_result(server.call("POST", "/models", timeout=None, json=request))
    except Exception as error:
        loading.set_exception(error)


def _show_progress(name: str, tail: Tail, loading: Future[Any], began: float) -> None:
    from rich.console import Console  # Importing it at the top would slow every quick load.

    console = Console(stderr=True, highlight=False)
    if not console.is_terminal:
        console.out(f"Loading {name}...")
    with console.status(f"Loading {name}, {_QUIET_S:.0f} s") as spinner:
        while not loading.done():
            spinner.update(f"Loading {name}, {time.monotonic() - began:.0f} s")
            with contextlib.suppress(Error):  # The reply to the load request says what is wrong.
                for line in tail.read():
                    console.out(f"  {printable(line['message'])}", style="dim")
            wait([loading], _POLL_S)


def _cancel(server: remote.Remote, path: str, loading: Future[Any]) -> None:
    """The model may not be listed yet, or may have just loaded."""
    while not (loading.done() and loading.exception()):
        has_succeeded = loading.done()
        with contextlib.suppress(NoSuchModel):
            server.call("DELETE", path)
            return
        if has_succeeded:
            return
        wait([loading], _POLL_S)
