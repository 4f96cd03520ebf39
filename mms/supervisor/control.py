"""The supervisor's Unix socket: one command and one answer on each connection."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import re
import shutil
from collections.abc import Awaitable, Callable
from pathlib import PurePath
from typing import Any

from mms.catalog import MODEL_SUFFIXES, Trait
from mms.core.errors import BadRequest, Error, to_wire
from mms.core.names import check_name
from mms.core.registration import Registration
from mms.ipc.frames import Header
from mms.settings.model import read_overrides
from mms.supervisor.host import Host
from mms.supervisor.jobs import Jobs
from mms.supervisor.models.registry import Registry
from mms.supervisor.processes import streams
from mms.supervisor.store.store import Store
from mms.supervisor.telemetry.metrics import Metrics
from mms.supervisor.telemetry.recent_log import RecentLog

log = logging.getLogger(__name__)


class Control:
    def __init__(self, host: Host, registry: Registry, store: Store | None, jobs: Jobs) -> None:
        self._host, self._loader, self._registry = host, host.loader, registry
        logging.getLogger().addHandler(recent := RecentLog(host.settings.token))
        self._commands: dict[str, Callable[..., Awaitable[Header | None]]] = {
            "load": self._load,
            "load_workflow": self._load_workflow,
            "unload": registry.unload,
            "update": registry.update,
            "wake": registry.wake,
            "metrics": Metrics(host, registry).report,
            "signatures": self._signatures,
            "logs": recent.read,
            "exit_report": registry.exit_report,
            **jobs.commands,
        }
        if store:
            self._commands |= {"ensure": store.ensure, "store": store.entries, "unload": store.unload}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A command runs to its end even if the front-end worker that sent it dies.
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.CancelledError):
            streams.send(writer, await self._answer(await streams.receive(reader)))
            await writer.drain()

    async def _answer(self, request: Header) -> Header:
        try:
            return await self._commands[request.pop("command")](**request) or {}
        except Error as error:
            return to_wire(error)
        except Exception as error:
            log.exception("a command failed")
            return to_wire(Error(f"the supervisor failed: {error!r}"))

    async def _signatures(self, key: str) -> Header:
        model = self._registry.models.get(key) or self._registry.members.find(key)
        return {"models": model.signatures if model else {}}

    async def _load(
        self,
        name: str | None,
        name_from_url: bool,
        version: str | None,
        url: str,
        synchronous: bool,
        settings: dict[str, Any],
    ) -> Header:
        read_overrides(settings)
        base = os.getcwd()
        if not name or not synchronous:  # a refusal is better now than in the background
            declared = await self._loader.look_at(url, base)
            name = name or declared or (_stem(url) if name_from_url else None)
            if not name:
                raise BadRequest("The load request has no model_name.")
        registration = Registration(check_name(name), url, settings, base, version)
        if not synchronous:
            await self._registry.load_in_background(registration)
            return {"name": name}
        model = await self._registry.load(registration)
        first = next(iter(model.record().ready), None)
        return {"name": name, "rest_port": first and first.rest_port, "grpc_port": first and first.grpc_port}

    async def _load_workflow(
        self,
        name: str | None,
        version: str | None,
        url: str,
        template: str | None,
        synchronous: bool,
        settings: dict[str, Any],
    ) -> Header:
        """The definition is read first, for its name and version, and to refuse a wrong one at once."""
        draft = Registration(name or "workflow", url, settings, os.getcwd(), template=template)
        work = self._host.paths.work / str(next(self._host.ids))
        try:
            detected = await self._loader.detect(draft, work)
        finally:
            await asyncio.to_thread(shutil.rmtree, work, ignore_errors=True)
        if Trait.MEMBERS not in detected.convention.traits:
            raise BadRequest("The url has no workflow.json, .yml or .yaml. Load a model with POST /models.")
        if not (name := name or detected.name or (None if template else _stem(url))):
            raise BadRequest("The workflow has no name.")
        registration = dataclasses.replace(draft, name=check_name(name), version=version or detected.version)
        await self._registry.members.check(name, detected.options.definition.external_models)
        if synchronous:
            await self._registry.load(registration)
        else:
            await self._registry.load_in_background(registration)
            self._registry.models[registration.key].annotate(is_workflow=True)
        return {"name": name}


def _stem(url: str) -> str:
    suffixes = "".join(f"|{re.escape(each[1:])}" for each in MODEL_SUFFIXES)
    name = PurePath(url.partition("?")[0]).name
    return re.sub(rf"\.(tar\.\w+|tgz|tar|zip|mar|json|ya?ml{suffixes})$", "", name)
