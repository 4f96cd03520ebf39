import codecs
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import requests

from mms.cli import output, remote
from mms.cli.exits import WrongUsage
from mms.core.errors import BadRequest, Error
from mms.core.file_types import content_type_of
from mms.core.text import decode_text
from mms.ipc.messages import JSON
from mms.settings import parsers


def run(argv: list[str]) -> int:
    parser = remote.Command("predict", "Send one request to a model, and print its reply.")
    add, header = parser.add_argument, remote.checked(lambda value: parsers.text(value).strip().encode())
    add("name", type=remote.model_name, metavar="NAME")
    add("data", nargs="?", metavar="DATA|@FILE|-", help="The body. Default: standard input.")
    add("--content-type", type=header, metavar="TYPE", help="Default: by the file's name, else by the data.")
    add(
        "--accept", type=header, metavar="TYPE", help=f"The type of reply to ask for. --json asks for {JSON}."
    )
    parser.add_version("Default: the one that the model's policy picks.")
    arguments = parser.parse_intermixed_args(argv)
    if arguments.data is None and sys.stdin.isatty():
        parser.error("give DATA, @FILE, or - for standard input")
    server = remote.Remote(arguments)
    body, named_type = _read("-" if arguments.data is None else arguments.data)
    headers = {
        "Content-Type": arguments.content_type or named_type or _guess_type(body),
        "Accept": arguments.accept or (JSON if arguments.json else "*/*"),
    }
    path = remote.model_path(arguments.name, arguments.version, under="/predictions")
    with server.send("POST", path, timeout=None, data=body, headers=headers, stream=True) as reply:
        try:
            (_show if sys.stdout.isatty() else _pass_on)(reply.iter_content(None))
        except requests.RequestException:
            raise Error(f"the reply broke off; `mms logs {arguments.name}` may say why") from None
    return 0


def _read(data: str) -> tuple[bytes, str | None]:
    if data == "-":
        return sys.stdin.buffer.read(), None
    if not data.startswith("@"):
        return os.fsencode(data), None
    file = Path(data[1:]).expanduser()
    try:
        return file.read_bytes(), content_type_of(file)
    except OSError as error:
        raise WrongUsage(f"cannot read {file}: {error.strerror}") from None


def _guess_type(body: bytes) -> str:
    try:
        json.loads(text := decode_text(body, "The data"))
    except BadRequest:
        return "application/octet-stream"
    except (ValueError, RecursionError):
        # JSON with a slip in it should get the parser's message, and not a refusal of its type.
        return JSON if text.lstrip().startswith(("{", "[")) else "text/plain"
    return JSON


def _pass_on(chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


def _show(chunks: Iterable[bytes]) -> None:
    text = "\n"
    for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"):
        print(output.escaped(text.replace("\r\n", "\n")), end="", flush=True)
    if not text.endswith("\n"):
        print()
