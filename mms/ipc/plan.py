"""What the supervisor tells an instance to serve."""

from dataclasses import dataclass, field
from typing import Any

from mms.catalog import INVOKE, NO_CODE, PROTOCOLS, ConventionSpec, RuntimeSpec, Trait
from mms.core import logs
from mms.ipc.paths import Paths
from mms.ipc.templates import Preimports
from mms.settings.model import ModelSettings
from mms.system.processes import IS_LINUX


@dataclass(frozen=True)
class Plan:
    """Everything that loading found out about one model. It is the same for all its instances."""

    name: str  # This is also the servable that answers by default.
    folder: str
    settings: ModelSettings
    single_model: bool
    runtime: RuntimeSpec
    servables: dict[str, dict[int, str]]  # A name and a version lead to that version's folder or file.
    engine_command: tuple[str, ...] = ()  # This starts the child server, if the runtime has one.
    convention: ConventionSpec = NO_CODE
    entry: str | None = None  # The convention starts from this file of user code.
    options: Any = None  # This is the convention's own dataclass.
    job_spec: dict[str, Any] | None = None  # This is set if a batch job has the model to itself.
    descriptors: bytes = b""  # This is the FileDescriptorSet of the model's own gRPC service.
    import_path: tuple[str, ...] = ()
    source_copies: str | None = None  # It has user code as it was loaded, each file under its whole path.
    version: str | None = None  # The load request or the model's own files name this.
    # Its code has these versions in numbered folders, with the highest last. Each needs a model of its own.
    folder_versions: tuple[str, ...] = ()
    source: str = ""  # This folder holds all its versions.
    fingerprint: str = ""  # This is that of the archive or the download, if it came from one.
    tensor_config: dict[str, Any] = field(default_factory=dict)  # This is from Triton's config.pbtxt.
    notes: tuple[str, ...] = ()  # These tell a user how the model was loaded.
    conflicts: tuple[str, ...] = ()  # These say which of the server's packages the model's own would break.
    weight_bytes: int = 0  # An instance needs at least this much memory.
    threads: int = 32
    batches_requests: bool = False  # The handler takes up to `batch_size` requests in one call.
    preimports: Preimports | None = None  # None starts a new interpreter.
    cold_reason: str | None = None  # This says why it does.
    environment: dict[str, str] = field(default_factory=dict)
    thread_pools: dict[str, str] = field(default_factory=dict)  # These variables size OpenMP and BLAS.

    @property
    def traits(self) -> Trait:
        return self.runtime.traits | self.convention.traits

    @property
    def preloads(self) -> bool:
        """Only plain Python survives a fork: a TensorFlow session deadlocks, and a CUDA context is lost."""
        wanted = self.settings.preload_model and self.settings.device in ("auto", "cpu")
        return wanted and Trait.PRELOADS in self.traits and Trait.TENSORS not in self.traits and IS_LINUX

    @property
    def server_modules(self) -> tuple[str, ...]:
        """Those to import before the model's own folders count, so that they keep the server's libraries."""
        # A library's arrays reach the protocols, so both must use the model's NumPy.
        has_own_tensors = Trait.TENSORS in self.traits and Trait.LIBRARY not in self.traits
        modules = (
            PROTOCOLS[INVOKE].module if has_own_tensors else "",
            self.runtime.module if Trait.CHILD_SERVER in self.traits else "",
            self.convention.module,
        )
        return tuple(filter(None, modules))

    @property
    def replay(self) -> str:
        return self.settings.replay or ("off" if Trait.USER_CODE in self.traits else "errors")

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

    gpu: int | None = None  # This is nvidia-smi's number. The instance sees only this GPU, as number 0.
    required: bool = False  # The model asked for a GPU, so it must fail if it cannot use this one.
    environment: dict[str, str] = field(default_factory=dict)
    has_slice: bool = False  # It inherits a MIG slice, which has no number.
    driver: str | None = None  # This is the version of NVIDIA's driver.

    @property
    def is_gpu(self) -> bool:
        return self.gpu is not None or self.has_slice


@dataclass(frozen=True)
class InstanceSpec:
    """The plan, with the resources that are one instance's own."""

    plan: Plan
    paths: Paths
    id: int
    rest_port: int | None
    grpc_port: int | None
    device: Device = field(default_factory=Device)
    is_parent: bool = False  # It loads the model and serves nothing, so that instances can be its forks.
    request_mark: str = field(default_factory=lambda: logs.request_mark)
