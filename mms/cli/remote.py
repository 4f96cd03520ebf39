"""What the commands that talk to a running server share."""

import argparse
import ipaddress
import os
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests

from mms.cli.arguments import Parser
from mms.cli.exits import Unreachable, WrongUsage
from mms.core import logs
from mms.core.errors import NO_SUCH_MODEL_HEADER, Error, NoSuchModel, NotFound, Unavailable
from mms.core.names import NAME
from mms.settings import parsers

T = TypeVar("T")

_DEFAULT_SERVER = "http://localhost:8080"
_CONNECT_S = 5.0
_ERRORS = {each.status: each for each in (NotFound, Unavailable)}


class Command(Parser):
    """The arguments that these commands share."""

    failure = WrongUsage

    def __init__(self, command: str, description: str) -> None:
        super().__init__(command, description)
        add_arguments(self)
        self.add_argument("--json", action="store_true", help="Print JSON, one value on each line.")

    def add_version(self, text: str) -> None:
        self.add_argument("--version", type=checked(parsers.version), help=text)


def checked(parse: parsers.Parser[T]) -> Callable[[str], T]:
    """The parser as an argument's type. Its errors still say what it expected."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as expected:
            raise argparse.ArgumentTypeError(f"must be {expected}, not {text!r:.80}") from None

    return convert


def model_name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise argparse.ArgumentTypeError(f"must match {NAME.pattern}, which {text!r:.80} does not")
    return text


def model_path(name: str, version: str | None, under: str = "/models") -> str:
    return f"{under}/{name}/{version}" if version else f"{under}/{name}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--server", metavar="URL", help=f"Default: MMS_SERVER, else {_DEFAULT_SERVER}.")
    parser.add_argument("--token", help="The server's token. Default: MMS_TOKEN.")


class Remote:
    def __init__(self, arguments: argparse.Namespace) -> None:
        url = arguments.server or os.environ.get("MMS_SERVER") or _DEFAULT_SERVER
        if not url.lower().startswith(("http://", "https://")):
            raise WrongUsage(
                f"the server must be a URL such as {_DEFAULT_SERVER}, not {logs.redact(url)!r:.80}"
            )
        self.url = url.rstrip("/")
        self._session = requests.Session()
        if token := arguments.token or os.environ.get("MMS_TOKEN"):
            if not token.isprintable():
                raise WrongUsage("the token must be one line of text")
            self._session.headers["Authorization"] = f"Bearer {token.strip()}".encode()

    @property
    def is_local(self) -> bool:
        try:
            host = urlsplit(self.url).hostname or ""
            return host in ("localhost", "0.0.0.0") or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False

    def send(self, method: str, path: str, timeout: float | None = 600, **options: Any) -> requests.Response:
        """`options` are those of `requests`. Raises Error with the server's cause and status."""
        try:
            reply = self._session.request(method, self.url + path, timeout=(_CONNECT_S, timeout), **options)
        except (ValueError, requests.TooManyRedirects) as error:
            raise WrongUsage(f"cannot call {logs.redact(self.url)}: {logs.redact(str(error))}") from None
        except requests.RequestException as error:
            raise Unreachable(
                f"no answer from {logs.redact(self.url)} ({_root_cause(error)});"
                " start a server with `mms serve`, or name one with --server"
            ) from None
        if "X-Request-Id" not in reply.headers:
            raise Unreachable(
                f"{logs.redact(self.url)} answered {reply.status_code} {reply.reason},"
                " but not as an mms server does; check --server"
            )
        if not reply.ok:
            # Older servers lack the header, but only a handler could give another 404 for a model.
            is_lookup = method != "POST" and path.startswith("/models/") and reply.status_code == 404
            if is_lookup or NO_SUCH_MODEL_HEADER in reply.headers:
                raise NoSuchModel(_cause(reply))
            raise _ERRORS.get(reply.status_code, Error)(_cause(reply), reply.status_code)
        return reply

    def call(self, method: str, path: str, timeout: float | None = 600, **options: Any) -> Any:
        """As `send`, for a reply in JSON."""
        reply = self.send(method, path, timeout, **options)
        try:
            return reply.json()
        except ValueError:
            raise Unreachable(
                f"{logs.redact(reply.url)} did not answer in JSON; is it an mms server?"
            ) from None


def _cause(reply: requests.Response) -> str:
    try:
        cause = str(reply.json()["error"])
    except (ValueError, LookupError, TypeError):
        cause = (
            f"{logs.redact(reply.url)} answered {reply.status_code} {reply.reason} {reply.text:.500}".strip()
        )
    return f"{cause} Give it with --token or MMS_TOKEN." if reply.status_code == 401 else cause


def _root_cause(error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or str(error)
