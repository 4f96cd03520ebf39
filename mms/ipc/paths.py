"""Where one running server keeps its files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Paths:
    run: Path  # It is temporary, and short enough for Unix sockets.
    state: Path  # This is `--state-dir`, or else the same as `run`.

    @property
    def instances(self) -> Path:
        return self.state / "instances.pickle"

    @property
    def registrations(self) -> Path:
        return self.state / "registrations.json"

    @property
    def jobs(self) -> Path:
        return self.state / "jobs.sqlite"

    @property
    def unfinished_jobs(self) -> Path:
        """It exists while there may be any, so that the supervisor need not open the database."""
        return self.state / "jobs.unfinished"

    @property
    def runner(self) -> str:
        return str(self.run / "runner.sock")

    @property
    def work(self) -> Path:
        """Files that live as long as one model."""
        return self.state / "mms-work"

    @property
    def cache(self) -> Path:
        """Files that several models share."""
        return self.state / "mms-cache"

    @property
    def generation(self) -> Path:
        return self.run / "generation"

    @property
    def traffic(self) -> Path:
        return self.run / "traffic"

    @property
    def control(self) -> str:
        return str(self.run / "control.sock")

    @property
    def grpc_listening(self) -> Path:
        """The gRPC gateway makes it once it has its port."""
        return self.run / "grpc-listening"

    def instance(self, instance_id: int) -> Path:
        return self.run / str(instance_id)

    def socket(self, instance_id: int) -> str:
        return str(self.instance(instance_id) / "sock")

    def activity(self, instance_id: int) -> Path:
        return self.instance(instance_id) / "activity"

    def stacks(self, instance_id: int) -> Path:
        return self.instance(instance_id) / "stacks"

    def batching_notes(self, instance_id: int) -> Path:
        return self.instance(instance_id) / "batching.json"


class JobPaths(Paths):
    """The same server, as seen by a client of the models that jobs have to themselves."""

    @property
    def instances(self) -> Path:
        return self.run / "job-instances.pickle"

    @property
    def generation(self) -> Path:
        return self.run / "job-generation"
