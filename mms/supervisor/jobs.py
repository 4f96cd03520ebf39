"""The supervisor's part in batch jobs: their runner, and the models that jobs have to themselves."""

import asyncio
import json
import os
import socket

from mms.core.errors import Error, NotFound, Unavailable
from mms.core.registration import Registration
from mms.ipc.frames import Header
from mms.ipc.paths import JobPaths
from mms.supervisor.host import Host
from mms.supervisor.models.admission import Admission
from mms.supervisor.models.model import Model
from mms.supervisor.models.publisher import Publisher
from mms.supervisor.models.registry import Registry
from mms.supervisor.policy.loading import OWNED
from mms.supervisor.processes.service import Service
from mms.supervisor.resources.shortages import as_load_error
from mms.supervisor.tasks import background


class Jobs:
    def __init__(self, host: Host, registry: Registry, admission: Admission) -> None:
        self._host, self._registry, self._admission = host, registry, admission
        # A job's model is published apart, so that no live request can reach it.
        self._publisher = Publisher(JobPaths(host.paths.run, host.paths.state), host.disk_reserve)
        self._job_models: dict[str, Model] = {}
        self._runner: tuple[Service, asyncio.Task[None], socket.socket] | None = None
        self._closed = False

    async def has_jobs(self) -> Header:
        return {"answer": self._host.paths.jobs.exists()}

    async def start_runner(self) -> Header:
        if self._closed:
            raise Unavailable("The server is stopping.")
        if not self._runner:
            # The supervisor holds the socket, so that calls wait in it while a runner starts or is replaced.
            try:
                listener = socket.create_server(self._host.paths.runner, family=socket.AF_UNIX, backlog=1024)
            except OSError as error:
                raise as_load_error(error) from None
            service = Service(self._host, "the job runner", "mms.jobs.runner", [listener.fileno()])
            self._runner = service, background(service.keep_alive()), listener
        return {"socket": self._host.paths.runner}

    async def close(self) -> None:
        self._closed = True
        if self._runner:
            service, keeping, listener = self._runner
            keeping.cancel()
            listener.close()
            await service.stop()

    async def load(self, key: str, job_spec: str, instances: int) -> None:
        """Load the model once more, for this job alone. A runner that replaces a dead one finds it there."""
        described = json.loads(job_spec)  # It comes as text, because a frame's header has no long integers.
        job_id = described["job_id"]
        if not (model := self._job_models.get(job_id)):
            if not (target := self._registry.find(key)):
                raise NotFound(f"Model {key} is not loaded yet.")
            owner = target.owner or target
            shared, version = (
                owner.registration,
                target.version if owner.plan and owner.plan.folder_versions else None,
            )
            settings = shared.settings | {"min_worker": instances, "max_worker": instances}
            base = os.getcwd() if owner.policy.evictable else shared.base
            own = Registration(
                shared.name, shared.url, settings, base, job_id, only_version=version, job_spec=described
            )
            self._job_models[job_id] = model = await self._admission.load(own, OWNED)
            model.watchers.append(self._publish)
            model.changed()
        try:
            await model.loaded()
        except Error:
            await self.unload(job_id)
            raise

    async def unload(self, job_id: str) -> None:
        if model := self._job_models.pop(job_id, None):
            model.watchers.remove(self._publish)
            self._publisher.drop(model.key)
            await model.stop()

    def _publish(self, model: Model) -> None:
        self._publisher.put(model.record())
