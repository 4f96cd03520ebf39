"""The supervisor's part in batch jobs: their runner, and the loads that jobs have to themselves."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from mms.core.errors import Error, NotFound, Unavailable
from mms.core.registration import JobRegistration
from mms.ipc.frames import Header
from mms.ipc.paths import JobPaths
from mms.ipc.state import WhilePending
from mms.supervisor.host import Host
from mms.supervisor.models.model import Model
from mms.supervisor.models.publisher import Publisher
from mms.supervisor.models.registry import Registry
from mms.supervisor.processes.service import Service
from mms.supervisor.tasks import background


class Jobs:
    def __init__(self, host: Host, registry: Registry) -> None:
        self._host, self._registry = host, registry
        # Published apart, so that no live request can reach a job's load, or count it as a model.
        self._publisher = Publisher(JobPaths(host.paths.run, host.paths.state), host.disk_reserve)
        self._loads: dict[str, Model] = {}
        self._runner: tuple[Service, asyncio.Task[None], socket.socket] | None = None
        self._closed = False
        self.commands: dict[str, Callable[..., Awaitable[Header | None]]] = {
            "has_jobs": self._has_jobs,
            "start_runner": self._start,
            "load_for_job": self._load,
            "unload_for_job": self._unload,
        }

    async def resume(self) -> None:
        if self._host.paths.unfinished_jobs.exists():
            await self._start()

    async def close(self) -> None:
        self._closed = True
        if self._runner:
            service, keeping, listener = self._runner
            keeping.cancel()
            listener.close()
            await service.stop()

    async def _has_jobs(self) -> Header:
        return {"answer": self._host.paths.jobs.exists()}

    async def _start(self) -> Header:
        if self._closed:
            raise Unavailable("The server is stopping.")
        if not self._runner:
            # The socket is ours, so that calls wait in it while a runner starts or is replaced.
            listener = socket.create_server(self._host.paths.runner, family=socket.AF_UNIX, backlog=1024)
            service = Service(self._host, "the job runner", "mms.jobs.runner", [listener.fileno()])
            self._runner = service, background(service.keep_alive()), listener
        return {"socket": self._host.paths.runner}

    async def _load(self, key: str, job_spec: dict[str, Any], instances: int) -> None:
        """Load the model once more, for this job alone. A runner that replaces a dead one finds it there."""
        job_id = job_spec["job_id"]
        if not (model := self._loads.get(job_id)):
            if not (target := self._registry.models.get(key)):
                raise NotFound(f"Model {key} is not loaded yet.")
            wanted = target.registration
            pool = {"min_worker": instances, "max_worker": instances}
            base = os.getcwd() if wanted.is_from_store else wanted.base
            own = JobRegistration(wanted.name, wanted.url, wanted.settings | pool, base, job_id, job_spec)
            self._loads[job_id] = model = Model(
                self._host, own, WhilePending.WAIT, self._on_change, self._registry.members
            )
            self._registry.unlisted.add(model)
            self._on_change(model)
        try:
            await model.loaded()
        except Error:
            await self._unload(job_id)
            raise

    async def _unload(self, job_id: str) -> None:
        if model := self._loads.pop(job_id, None):
            self._publisher.drop(model.registration.key)
            await model.stop()
            self._registry.unlisted.discard(model)

    def _on_change(self, model: Model) -> None:
        if model in self._loads.values():
            self._publisher.put(model.record())
