"""The entry point, which picks the command and reports its failure in one line."""

import importlib
import os
import signal
import sys

from mms import __version__
from mms.cli import exits, output
from mms.core import logs
from mms.core.errors import Error

# Each is a module of this package with `run(argv) -> int`, imported only when chosen,
# so that the supervisor never holds an ML framework.
COMMANDS = {
    "serve": "start the server, with its status page at /ui",
    "check": "load a model as the server would, and say what was found or what is wrong",
    "ls": "list the models of a running server, or describe one",
    "load": "load a model",
    "unload": "unload models",
    "scale": "set a model's number of instances",
    "traffic": "share a model's requests among its versions, or copy them to a shadow",
    "pin": "send all of a model's requests to one version",
    "rollback": "pin the version below the one that answers",
    "predict": "send a request to a model",
    "logs": "print the recent log, or follow it",
    "batch": "run a model over files, as a job on a running server",
    "worker": "run jobs' batches from an SQS queue",
    "engine": "run the embedded TF Serving engine alone",
}


def _usage() -> str:
    rows = "\n".join(f"  {name:<9}{summary}" for name, summary in COMMANDS.items())
    return f"usage: mms COMMAND [--help] ...\n\n{rows}"


def _dispatch(argv: list[str]) -> int:
    command = argv[0] if argv else "--help"
    if command in ("-h", "--help", "--version"):
        print(f"mms {__version__}" if command == "--version" else _usage())
        return 0
    if command not in COMMANDS:
        raise exits.WrongUsage(f"unknown command {command!r}; choose from {', '.join(COMMANDS)}")
    code: int = importlib.import_module(f"mms.cli.{command}").run(argv[1:])
    return code


def main() -> None:
    try:
        code = _dispatch(sys.argv[1:])
        print(end="", flush=True)  # A closed pipe must show here, and not as the interpreter exits.
    except Error as error:
        logs.flush()
        print(f"mms: {output.escaped(error.message)}", file=sys.stderr)
        code = exits.code_of(error)
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT  # A shell reports a signal in this way.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # This takes what is still buffered.
        code = 128 + signal.SIGPIPE
    sys.exit(code)
