"""The supervisor's Unix socket, with one command and one answer on each connection."""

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
from mms.client import versions
from mms.core import logs
from mms.core.errors import BadRequest, Conflict, Error, to_wire
from mms.core.names import check_name
from mms.core.registration import Registration
from mms.core.versions import NO_VERSION
from mms.ipc.frames import Header
from mms.loading.detected import DetectedModel
from mms.settings.model import read_overrides
from mms.supervisor.host import Host
from mms.supervisor.models.admission import Admission
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy.loading import ASYNCHRONOUS, SYNCHRONOUS
from mms.supervisor.processes import streams
from mms.supervisor.store.store import Store
from mms.supervisor.workflows import WorkflowModels

log = logging.getLogger(__name__)


class Control:
    """It has the commands on models. The other parts of the supervisor add theirs to `commands`."""

    def __init__(
        self,
        host: Host,
        registry: Registry,
        admission: Admission,
        workflows: WorkflowModels,
        store: Store | None,
    ) -> None:
        self._host, self._registry, self._admission = host, registry, admission
        self._workflows, self._store = workflows, store
        self.commands: dict[str, Callable[..., Awaitable[Header | None]]] = {
            "load": self._load,
            "load_workflow": self._load_workflow,
            "unload": self._unload,
            "wake": self._wake,
            "interface": self._interface,
            "exit_report": self._exit_report,
        }
        if store:
            self.commands |= {"ensure": store.ensure, "store": store.entries}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A command runs to its end even if the front-end worker that sent it dies."""
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.CancelledError):
            streams.send(writer, await self._answer(await streams.receive(reader)))
            await writer.drain()

    async def _answer(self, request: Header) -> Header:
        try:
            return await self.commands[request.pop("command")](**request) or {}
        except Error as error:
            return to_wire(error)
        except Exception as error:
            log.exception("a command failed")
            return to_wire(Error(f"the supervisor failed: {error!r}"))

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
        base = await asyncio.to_thread(self._base_of, url)
        if not name or not synchronous:  # A refusal is better now than in the background.
            declared = await self._host.loader.look_at(url, base)
            name = name or declared or (_stem(url) if name_from_url else None)
            if not name:
                raise BadRequest("The load request has no model_name.")
        wanted = Registration(check_name(name), url, settings, base, version)
        if not version and any(each.has_own_version for each in self._registry.with_name(name)):
            wanted = await self._as_further_version(wanted)
        model = await self._admission.load(wanted, SYNCHRONOUS if synchronous else ASYNCHRONOUS)
        first = next(iter(model.record().ready), None)
        ports = {"rest_port": first and first.rest_port, "grpc_port": first and first.grpc_port}
        return {"name": name, **ports, "stopped": model.registration.stopped}

    def _base_of(self, url: str) -> str:
        """A relative path that is not in the working folder may be in the store or a model root."""
        settings = self._host.settings
        folders = [os.getcwd(), *filter(None, [settings.store]), *settings.model_root]
        return next((each for each in folders if os.path.exists(os.path.join(each, url))), folders[0])

    async def _as_further_version(self, wanted: Registration) -> Registration:
        """As in TorchServe, an archive loads under its own version, and the one that answers stays."""
        detected = await self._detect(wanted)
        others = [each.record() for each in self._registry.with_name(wanted.name)]
        if Trait.OWN_VERSION not in detected.convention.traits or not detected.version or not others:
            return wanted
        pin = {} if versions.decider_of(others) else {"default_version": others[0].version}
        return dataclasses.replace(wanted, version=detected.version, settings=pin | wanted.settings)

    async def _detect(self, draft: Registration) -> DetectedModel:
        work = self._host.paths.work / str(next(self._host.ids))
        try:
            return await self._host.loader.detect(draft, work)
        finally:
            await asyncio.to_thread(shutil.rmtree, work, ignore_errors=True)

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
        draft = Registration(
            name or "workflow", url, settings, os.getcwd(), template=template, is_workflow=True
        )
        detected = await self._detect(draft)
        if Trait.MEMBERS not in detected.convention.traits:
            raise BadRequest("The url has no workflow.json, .yml or .yaml. Load a model with POST /models.")
        if not (name := name or detected.name or (None if template else _stem(url))):
            raise BadRequest("The workflow has no name.")
        wanted = dataclasses.replace(draft, name=check_name(name), version=version or detected.version)
        await self._workflows.check(name, detected.options.definition.external_models)
        await self._admission.load(wanted, SYNCHRONOUS if synchronous else ASYNCHRONOUS)
        return {"name": name}

    async def _unload(self, name: str, version: str | None = None) -> None:
        if self._store and version in (None, NO_VERSION) and await self._store.cancel_first_load(name):
            return
        models = self._registry.require(name, version)
        for model in models if version not in (None, NO_VERSION) else ():
            is_folder = bool(model.plan and model.plan.folder_versions)
            if is_folder and {*versions.shares(model.records(), name), model.version} != {version}:
                raise Conflict(
                    f"Version {version} is a folder of model {name}, which has others in use."
                    " They can only be unloaded together, by the name alone."
                )
        await asyncio.gather(*map(self._registry.remove, models))
        logs.for_model(name).info("unloaded")

    async def _wake(self, key: str) -> None:
        if (model := self._registry.find(key)) and model.pool:
            model.pool.wake()

    async def _interface(self, key: str) -> Header:
        """A workflow has steps, and takes what the first model that gets its input takes."""
        model = self._registry.find(key)
        if not (model and model.plan and Trait.MEMBERS in model.plan.traits):
            return {"models": model.signatures if model else {}}
        definition, keys = model.plan.options.definition, model.plan.options.keys
        readers = filter(None, (self._registry.find(keys.get(each, each)) for each in definition.readers))
        signatures = next((found for each in readers for found in each.signatures.values()), None)
        return {"models": {}, "steps": definition.outline, "input": signatures}

    async def _exit_report(self, instance_id: int) -> Header:
        """How an instance ended, for a sender that lost its connection to it."""
        instances = (each for model in self._registry.all_models() for each in model.instances)
        if instance := next((each for each in instances if each.id == instance_id), None):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(instance.stopped.wait(), 5)
        return self._host.exit_reports.get(instance_id, {"cause": "dropped the connection", "running": None})


def _stem(url: str) -> str:
    suffixes = "".join(f"|{re.escape(each[1:])}" for each in MODEL_SUFFIXES)
    name = PurePath(url.partition("?")[0]).name
    return re.sub(rf"\.(tar\.\w+|tgz|tar|zip|mar|json|ya?ml{suffixes})$", "", name)
