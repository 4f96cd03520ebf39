import asyncio
import logging
import os
import shlex

from mms.cli import demo
from mms.cli.arguments import Parser, resolve_settings
from mms.core import logs
from mms.core.errors import Error
from mms.core.registration import Registration
from mms.supervisor import server
from mms.supervisor.assembly import Supervisor
from mms.system import processes

log = logging.getLogger(__name__)


def run(argv: list[str]) -> int:
    parser = Parser(
        "serve",
        "Serve the model at PATH, or start empty and load models with POST /models."
        " The status page is at /ui.",
    )
    parser.add_argument("path", nargs="?", metavar="PATH", help="Default: /opt/ml/model, if it exists.")
    parser.add_argument("--demo", action="store_true", help="Build small example models, and load them.")
    parser.add_settings()
    arguments = parser.parse_args(argv)
    if arguments.demo:
        arguments.multi_model = True
    settings = resolve_settings(arguments)
    os.environ.pop("MMS_TOKEN", None)  # Handlers must not inherit it.
    logs.configure(settings.log_level, settings.log_format, settings.token)
    server.run(settings, _load_demo if arguments.demo else None)
    return 0


async def _load_demo(supervisor: Supervisor, url: str) -> str:
    log.info("building the example models")
    folder = supervisor.host.paths.work / "demo"
    code, output = await supervisor.host.children.run(processes.python_command(demo.__name__, folder))
    if code:
        raise Error(f"the example models could not be built: {output}")
    await asyncio.gather(*(supervisor.load(Registration(name, str(folder / name))) for name in demo.SAMPLES))
    lines = (
        f"  curl {url}/models/{name}/invoke -H 'Content-Type: application/json' -d {shlex.quote(body)}\n"
        for name, body in demo.SAMPLES.items()
    )
    return f"\nTry it:\n\n{''.join(lines)}\nOr open {url}/ui in a browser.\n\n"
