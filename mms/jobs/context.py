"""What the jobs of one process share."""

import dataclasses
import threading

from mms.catalog import Trait
from mms.client.client import Client
from mms.core.errors import BadRequest, Unavailable
from mms.ipc.paths import JobPaths, Paths
from mms.ipc.state import ModelRecord, ModelStatus
from mms.jobs.files import Files
from mms.jobs.spec import Spec
from mms.jobs.throttle import JobThrottle
from mms.settings.server import Settings

_POLL_S = 0.1


class JobContext:
    def __init__(self, settings: Settings, paths: Paths) -> None:
        self.settings, self.files = settings, Files(settings)
        # Both are made before any request, because each clears the process's in-flight counters.
        self.client = Client(settings, paths)
        job_settings = dataclasses.replace(settings, multi_model=True, store=None)
        self.job_client = Client(job_settings, JobPaths(paths.run, paths.state))
        self.throttle = JobThrottle(self.client, paths)

    def wait_for_server(self, stopping: threading.Event) -> None:
        while not self.client.state().started and not stopping.wait(_POLL_S):
            pass

    def find(self, spec: Spec) -> ModelRecord:
        self.client.ensure(spec.model, version=spec.version)
        return self.client.resolve(spec.model, spec.version)

    def on_its_version(self, spec: Spec) -> Spec:
        """The job, held to the version that answers now, if the model is ready to tell."""
        if spec.version or (model := self.find(spec)).status != ModelStatus.READY:
            return spec
        if not (model.version or model.servables):
            return dataclasses.replace(spec, is_unversioned=True)
        return dataclasses.replace(spec, model_version=self.client.answering_version(spec.model))

    def check(self, spec: Spec) -> None:
        """Raises Error unless the model is there, and can take what the job gives."""
        model = self.find(spec)
        if model.status == ModelStatus.FAILED:
            raise Unavailable(f"Model {spec.model} has failed: {model.error}")
        if model.status == ModelStatus.READY and Trait.JOB_LOAD not in model.traits:
            if spec.config:
                raise BadRequest(f"Only Cortex predictors take config, and {spec.model} is not one.")
            if not spec.output:
                raise BadRequest("The job has no output folder, so its results would be lost.")

    def release(self, job_id: str) -> None:
        self.client.ask("unload_for_job", job_id=job_id)
