"""What is loaded, as the supervisor publishes it to every other process in `instances.pickle`."""

import enum
import io
import os
import pickle
from dataclasses import dataclass, field
from typing import Any, NoReturn

from filelock import FileLock

from mms.catalog import CONVENTIONS, NO_CODE, NO_RUNTIME, RUNTIMES
from mms.core.versions import NO_SHADOW
from mms.ipc.counters import map_file
from mms.ipc.paths import Paths
from mms.settings.model import ModelSettings

FORMAT = 2


class InstanceState(enum.StrEnum):
    STARTING = "STARTING"
    READY = "READY"
    DRAINING = "DRAINING"
    STOPPED = "STOPPED"


TRANSITIONS = {
    InstanceState.STARTING: {InstanceState.READY, InstanceState.DRAINING, InstanceState.STOPPED},
    InstanceState.READY: {InstanceState.DRAINING, InstanceState.STOPPED},
    InstanceState.DRAINING: {InstanceState.STOPPED},
    InstanceState.STOPPED: set(),
}


class ModelStatus(enum.StrEnum):
    PENDING = "PENDING"
    READY = "READY"  # It stays so while a dead instance is being replaced.
    FAILED = "FAILED"


class StartMode(enum.StrEnum):
    TEMPLATE = "template"
    PRELOADED = "preloaded"
    COLD = "cold"  # The instance has imported its libraries itself.


class WhilePending(enum.StrEnum):
    """What a request gets from a model that is still loading."""

    HIDE = "hide"  # The request gets 404, because the load has not been answered yet.
    REFUSE = "refuse"  # The request gets 503.
    WAIT = "wait"


@dataclass
class InstanceRecord:
    id: int
    row: int  # This is its row of InFlightCounters.
    state: str
    started: float = 0.0  # This is in seconds since the epoch.
    pid: int | None = None
    rest_port: int | None = None
    grpc_port: int | None = None
    gpu: int | None = None
    start_mode: str | None = None
    start: str | None = None  # This gives the mode in words, with its reason.


@dataclass
class ModelRecord:
    key: str  # This is the name, with the version if the model was registered with one.
    name: str
    url: str
    status: str
    settings: ModelSettings
    while_pending: str = WhilePending.HIDE.value
    version: str | None = None
    error: str | None = None
    last_error: str | None = None  # This is kept after the model has recovered.
    reload_error: str | None = None  # This says why the store's latest upload does not serve.
    draining_for_eviction: bool = False  # It takes no new request, so that another can have its place.
    is_workflow: bool = False
    is_member: bool = False  # Only its workflow can call it, and other records may share its instances.
    own_name: str = ""  # A member's metrics and log lines have this name, whichever workflow calls it.
    is_companion: bool = False  # It is a further version from the files of the model that `key` starts with.
    folder_versions: list[str] = field(default_factory=list)  # Each of these can be loaded as a companion.
    stopped: dict[str, str] = field(default_factory=dict)  # These versions get no share, for these reasons.
    replay_result: str | None = None
    # Each of TF Serving's names leads to its versions. Only single-model mode has several.
    servables: dict[str, list[int]] = field(default_factory=dict)
    runtime: str = NO_RUNTIME.name
    convention: str = NO_CODE.name
    descriptors: bytes = b""  # These describe its own gRPC service.
    is_refused_on_v2: bool = False  # Its Triton configuration cannot be followed.
    notes: list[str] = field(default_factory=list)
    slots: int = 1
    created: float = 0.0  # This time, in seconds since the epoch, tells one load from the next.
    restarts: int = 0
    fingerprints: dict[str, str] = field(default_factory=dict)  # These are by version, and "" is for all.
    instances: list[InstanceRecord] = field(default_factory=list)
    # A member with a rule has its own versions here, because `version` is its workflow's.
    member_loads: "list[ModelRecord]" = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ready = [each for each in self.instances if each.state == InstanceState.READY]
        self.traits = RUNTIMES[self.runtime].traits | CONVENTIONS[self.convention].traits
        self.highest = self.version or next(map(str, reversed(self.servables.get(self.name, ()))), None)

    @property
    def is_shadow(self) -> bool:
        """Its owner has this version too, and it keeps copies of requests out of the callers' process."""
        return self.is_companion and self.is_member

    def pack(self) -> bytes:
        """Each record is packed apart, so that a change to one costs little however many there are."""
        nested = {
            "settings": vars(self.settings),
            "instances": [vars(each) for each in self.instances],
            "member_loads": [each.pack() for each in self.member_loads],
        }
        derived = ("ready", "traits", "highest")
        return pickle.dumps({key: value for key, value in vars(self).items() if key not in derived} | nested)

    @classmethod
    def unpack(cls, packed: bytes) -> "ModelRecord":
        data = _unpickle(packed)
        settings = ModelSettings(**data["settings"])
        instances = [InstanceRecord(**each) for each in data["instances"]]
        loads = [cls.unpack(each) for each in data["member_loads"]]
        return cls(**{**data, "settings": settings, "instances": instances, "member_loads": loads})


def companion_key(owner: str, version: str) -> str:
    return f"{owner}@{version}"


@dataclass
class State:
    started: bool = False
    models: dict[str, ModelRecord] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.by_name: dict[str, list[ModelRecord]] = {}
        for model in self.models.values():
            if not model.is_member:
                self.by_name.setdefault(model.name, []).append(model)
        # These are the common case, which needs no choice of version.
        self.plain = {
            name: model
            for name, (model, *others) in self.by_name.items()
            if not (others or model.settings.policy or model.settings.shadow or model.stopped)
            and model.status == ModelStatus.READY
        }
        stated = (each for each in self.models.values() if each.settings.shadow and not each.is_member)
        latest = {each.name: str(each.settings.shadow) for each in stated if not each.is_companion}
        self.shadows = {name: version for name, version in latest.items() if version != NO_SHADOW}


class _BuiltinsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"the state file names {module}.{name}; only built-in types are read")


def _unpickle(packed: bytes) -> Any:
    return _BuiltinsOnly(io.BytesIO(packed)).load()


class StateWriter:
    """Only the supervisor has one. Once `publish` returns, no reader acts on an older state."""

    def __init__(self, paths: Paths) -> None:
        self._path = paths.instances
        self._lock = FileLock(f"{self._path}.lock")
        self._generation = map_file(paths.generation, 8).cast("Q")

    def publish(self, started: bool, models: dict[str, bytes]) -> None:
        staged = self._path.with_suffix(".new")
        with self._lock:
            staged.write_bytes(pickle.dumps({"format": FORMAT, "started": started, "models": models}))
            os.replace(staged, self._path)
        self._generation[0] += 1


class StateReader:
    """It keeps a copy, and rereads the file only when it has changed.

    A shared counter signals the change: a file's inode and time stamp can both repeat within a clock tick.
    """

    def __init__(self, paths: Paths) -> None:
        self._path = paths.instances
        self._generation = map_file(paths.generation, 8).cast("Q")
        self._seen = 0
        self._raw: dict[str, bytes] = {}
        self._state = State()

    def current(self) -> State:
        if (generation := self._generation[0]) != self._seen:
            self._reread()
            self._seen = generation
        return self._state

    def _reread(self) -> None:
        data = _unpickle(self._path.read_bytes())
        before, known = self._raw, self._state.models  # Another thread may replace both meanwhile.
        models = {
            key: known[key] if before.get(key) == raw else ModelRecord.unpack(raw)
            for key, raw in data["models"].items()
        }
        self._raw, self._state = data["models"], State(data["started"], models)
