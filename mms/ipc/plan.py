"""What the supervisor tells an instance to serve."""

from dataclasses import dataclass, field
from typing import Any

from mms.core.registration import MemberRegistration
from mms.ipc.paths import Paths
from mms.settings.model import ModelSettings
from mms.system.processes import IS_LINUX


@dataclass(frozen=True)
class Plan:
    """Everything that loading found out about one load. It is the same for all its instances."""

    name: str  # also the servable that answers by default
    folder: str
    settings: ModelSettings
    single_model: bool
    runtime: str  # a key of mms.instance.runtimes.RUNTIMES
    servables: dict[str, dict[int, str]]  # name, then version, to the version's folder or file
    engine_command: tuple[str, ...] = ()  # for the runtime that has TF Serving as its child
    convention: str = "none"  # a key of mms.instance.conventions.CONVENTIONS
    entry: str | None = None  # the file of user code that the convention starts from
    options: dict[str, Any] = field(default_factory=dict)  # for the convention
    import_path: tuple[str, ...] = ()
    version: str | None = None  # as the model's own files name it
    notes: tuple[str, ...] = ()  # what a user should know about how it was loaded
    weight_bytes: int = 0  # the least memory that an instance needs
    threads: int = 32
    batches_requests: bool = False  # the handler takes a list of up to `batch_size` requests
    template: str | None = None  # None starts a new interpreter
    environment: dict[str, str] = field(default_factory=dict)
    members: dict[str, MemberRegistration] = field(default_factory=dict)  # of a workflow, by alias

    @property
    def is_workflow(self) -> bool:
        return self.convention == "workflow"

    @property
    def runs_user_code(self) -> bool:
        return self.convention != "none"

    @property
    def descriptors(self) -> bytes:
        """The FileDescriptorSet of the model's own gRPC service, if it has one."""
        return bytes(self.options.get("descriptors", b""))

    @property
    def has_ports(self) -> bool:
        return self.runtime in ("tensorflow", "tf-serving")

    @property
    def preloads(self) -> bool:
        """Only plain Python survives a fork: a TensorFlow session deadlocks, and a CUDA context is lost."""
        wanted = self.settings.preload_model and self.settings.device in ("auto", "cpu")
        # Nor can forks of a workflow share one client.
        return wanted and self.runtime == "none" and not self.is_workflow and IS_LINUX

    @property
    def requests_per_call(self) -> int:
        return self.settings.batch_size if self.batches_requests else 1

    @property
    def slots(self) -> int:
        """How many requests an instance can have running."""
        return self.threads * self.requests_per_call


@dataclass(frozen=True)
class Device:
    """Where an instance computes."""

    gpu: int | None = None  # as nvidia-smi counts; inside the instance it is the only one, so number 0
    required: bool = False  # the model asked for a GPU, so it must fail if it cannot use this one
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class InstanceSpec:
    """One instance's share: the plan, and the resources that are its own."""

    plan: Plan
    paths: Paths
    id: int
    rest_port: int | None
    grpc_port: int | None
    device: Device = field(default_factory=Device)
    is_parent: bool = False  # it loads the model and serves nothing, so that instances can be its forks
