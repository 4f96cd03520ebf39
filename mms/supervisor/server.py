"""Starts the server, runs it until a signal comes, and stops it."""

import asyncio
import contextlib
import dataclasses
import logging
import math
import resource
import signal
import socket
from collections.abc import Awaitable, Callable

from mms.core.errors import Error
from mms.core.registration import Registration
from mms.ipc.paths import Paths
from mms.loading import preimports
from mms.settings.server import Settings
from mms.supervisor.assembly import Supervisor, supervising
from mms.supervisor.host import Host
from mms.supervisor.models.model import Model
from mms.supervisor.processes.service import Service
from mms.supervisor.resources import folders
from mms.supervisor.resources.listener import listen, url_of
from mms.supervisor.tasks import until

log = logging.getLogger(__name__)

_RESTORE_S = 30.0

# This loads more models before the server reports that it has started, and returns a text to print then.
Preload = Callable[[Supervisor, str], Awaitable[str]]


def run(settings: Settings, preload: Preload | None = None) -> None:
    """Serve until SIGTERM or SIGINT. Raises Error if the server cannot start."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    with folders.claim(settings.state_dir) as paths, listen(settings) as listener:
        if settings.grpc_port:  # gRPC cannot inherit a socket, and does not say why it cannot bind one.
            listen(dataclasses.replace(settings, port=settings.grpc_port)).close()
        asyncio.run(_serve(settings, paths, listener, preload))


async def _serve(settings: Settings, paths: Paths, listener: socket.socket, preload: Preload | None) -> None:
    asked_to_stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it.
            asyncio.get_running_loop().add_signal_handler(number, asked_to_stop.set)

    async with supervising(settings, paths) as supervisor:
        host = supervisor.host
        await host.loader.fetch_universal_code()
        restored = await supervisor.restore() if settings.multi_model else []
        services = [Service(host, "the gunicorn master", "mms.frontend.main", [listener.fileno()])]
        if settings.grpc_port:
            services.append(Service(host, "the gRPC gateway", "mms.grpc_gateway.main"))
        start = _start(supervisor, restored, url_of(listener), preload)
        work = (start, asked_to_stop.wait(), *(each.keep_alive() for each in services))
        tasks = [asyncio.create_task(each) for each in work]
        try:
            for finished in asyncio.as_completed(tasks):
                await finished
                if asked_to_stop.is_set():
                    break
            log.info("stopping")
        finally:
            for task in tasks:
                task.cancel()
            listener.close()
            await asyncio.gather(supervisor.refuse_loads(), *(each.stop() for each in services))


async def _start(supervisor: Supervisor, restored: list[Model], url: str, preload: Preload | None) -> None:
    host = supervisor.host
    settings, greeting = host.settings, ""
    if settings.platform_managed:
        if settings.token:
            log.warning("SageMaker sends no token, so with --token every load that it asks for gets 401")
    elif not settings.is_loopback and not settings.token:
        log.warning("anyone who can reach %s can use the management routes; set --token to guard them", url)
    if settings.grpc_port:  # This comes before any load, so that no instance takes the port.
        await until(host.paths.grpc_listening.exists, math.inf)
    await asyncio.gather(*(_warm(host, name) for name in settings.warm_templates))
    if settings.path is not None:
        await supervisor.load(Registration(settings.model_name or "model", settings.path))
    elif preload:
        greeting = await preload(supervisor, url)
    with contextlib.suppress(TimeoutError):  # One slow model must not keep the server unhealthy.
        async with asyncio.timeout(_RESTORE_S):
            await asyncio.gather(*(model.loaded() for model in restored), return_exceptions=True)
    supervisor.registry.publisher.mark_started()
    log.info("serving on %s in %s-model mode", url, "multi" if settings.multi_model else "single")
    log.info("the status page is at %s/ui", url)
    print(greeting, end="", flush=True)


async def _warm(host: Host, name: str) -> None:
    try:
        await host.launcher.warm(preimports.named(name), host.settings.model.load_timeout)
    except (Error, OSError) as error:  # Models of other kinds may still work.
        log.warning("cannot warm the %s template: %s", name, error)
