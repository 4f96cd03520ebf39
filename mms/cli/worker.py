import asyncio
import os
import signal
from pathlib import Path

from mms.cli.arguments import Parser, resolve_settings
from mms.core import logs
from mms.core.names import NAME, check_name
from mms.core.registration import Registration
from mms.ipc.paths import Paths
from mms.settings.server import Settings
from mms.supervisor.assembly import supervising
from mms.supervisor.processes.service import Service
from mms.supervisor.resources import folders


def run(argv: list[str]) -> int:
    parser = Parser("worker", "Run batches from the SQS queue given by --job-queue, until stopped.")
    parser.add_argument(
        "models",
        nargs="*",
        metavar="[NAME=]PATH",
        help="A model, under the name that jobs use. Default: its folder's.",
    )
    parser.add_settings()
    parser.set_defaults(path=None, multi_model=True)
    arguments = parser.parse_args(argv)
    settings = resolve_settings(arguments)
    if not settings.job_queue or not (arguments.models or settings.store):
        parser.error("a worker needs --job-queue, and a model or --store")
    os.environ.pop("MMS_TOKEN", None)  # Handlers must not inherit it.
    logs.configure(settings.log_level, settings.log_format, settings.token)
    with folders.claim(None) as paths:  # A worker keeps nothing, and the state folder may be a server's.
        asyncio.run(_work(settings, paths, [_registration(each) for each in arguments.models]))
    return 0


def _registration(given: str) -> Registration:
    name, _, path = given.partition("=")
    if path and NAME.fullmatch(name):
        return Registration(name, path)
    return Registration(check_name(Path(os.path.abspath(given)).name), given)


async def _work(settings: Settings, paths: Paths, models: list[Registration]) -> None:
    this = asyncio.current_task()
    assert this
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, lambda: this.cancelling() or this.cancel())
    async with supervising(settings, paths) as supervisor:
        service = None
        try:
            await asyncio.gather(*map(supervisor.load, models))
            supervisor.registry.publisher.mark_started()
            service = Service(supervisor.host, "the worker", "mms.jobs.worker")
            await service.keep_alive()
        except asyncio.CancelledError:
            if service:
                await service.stop()
