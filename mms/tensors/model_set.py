"""Finds a model's versions and batches their calls, for every runtime and every protocol."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from mms.core.errors import Code, InvalidArgument
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensors, callable_names, find_signature
from mms.core.tfs_routes import Route, not_found
from mms.tensors.runtime import Runtime, TakesDocuments

if TYPE_CHECKING:
    from mms.tensors.batching import BatchPolicy

_Runner: TypeAlias = Callable[[Tensors, float | None], Tensors]


class Servable:
    """One version under its name. It is thread-safe, and works for as long as it is referenced."""

    def __init__(self, name: str, version: int, runtime: Runtime, batching: "BatchPolicy | None") -> None:
        self.name, self.version, self.runtime = name, version, runtime
        self.signatures = runtime.signatures
        self._batching = batching
        self._runners: dict[tuple[str, frozenset[str] | None], _Runner] = {}
        self._for_invoke = {name: each.for_invoke() for name, each in self.signatures.items()}
        if len(names := callable_names(self.signatures)) == 1:
            self._for_invoke.setdefault(DEFAULT_SIGNATURE, self._for_invoke[names[0]])

    def invoke_signature(self, name: str = DEFAULT_SIGNATURE) -> Signature:
        """A model's only signature is also its default. Raises Error."""
        if name not in self._for_invoke:
            names = callable_names(self.signatures)
            choices = f". The signature_name can be one of {', '.join(names)}" if len(names) > 1 else ""
            raise InvalidArgument(f'Serving signature name: "{name}" not found in signature def{choices}')
        return self._for_invoke[name]

    def run(
        self, name: str, inputs: Tensors, deadline: float | None = None, outputs: Sequence[str] = ()
    ) -> Tensors:
        """Compute some outputs of the signature `name`, or by default all of them. Raises Error."""
        signature = find_signature(self.signatures, name)
        if inputs.keys() != signature.inputs.keys():
            _check_names(signature, inputs)
        return self.runner(name, outputs)(inputs, deadline)

    def runner(self, name: str, outputs: Sequence[str] = ()) -> _Runner:
        """As `run`, for inputs whose names are known to fit."""
        key = (name, frozenset(outputs) if outputs else None)
        return self._runners.get(key) or self._runners.setdefault(key, self._new_runner(name, outputs))

    def try_batching(self) -> None:
        """Find out before the first request whether calls may be merged, as far as made-up rows can tell."""
        if self._batching:
            for name in callable_names(self.signatures):
                if try_made_up := getattr(self.runner(name), "try_made_up", None):
                    try_made_up(self._for_invoke[name].inputs)

    def _new_runner(self, name: str, outputs: Sequence[str]) -> _Runner:
        signature = self.signatures[name]
        if unknown := set(outputs) - signature.outputs.keys():
            raise InvalidArgument(
                f"output tensor alias not found in signature: {min(unknown)}. "
                f"Outputs expected to be in the set {_braced(signature.outputs)}."
            )
        # The runner must not refer to `self`, or a cycle would keep an unloaded model in memory.
        run_all, wanted = self.runtime.run, tuple(outputs or signature.outputs)

        def run(inputs: Tensors, deadline: float | None) -> Tensors:
            return run_all(name, inputs, deadline, wanted)

        if self._batching is None or not signature.inputs:
            return run
        subject = f"{name} of {self.name} version {self.version}"
        if obstacle := self.runtime.batching_obstacle(name):
            self._batching.report(subject, obstacle)
            return run
        from mms.tensors.batching import Batcher  # It needs NumPy, which a child server can do without.

        return Batcher(self._batching, run, subject)


class State(enum.Enum):
    """These are named as in TF Serving's ModelVersionStatus."""

    START = enum.auto()
    LOADING = enum.auto()
    AVAILABLE = enum.auto()
    UNLOADING = enum.auto()
    END = enum.auto()


@dataclass(slots=True)
class VersionStatus:
    state: State
    code: Code = Code.OK
    cause: str = ""


@dataclass(slots=True)
class Versions:
    """Requests read these without a lock, so each mapping is replaced and never changed."""

    serving: Mapping[int, Servable] = field(default_factory=dict)
    history: Mapping[int, VersionStatus] = field(default_factory=dict)
    labels: Mapping[str, int] = field(default_factory=dict)


class ChildServer(Protocol):
    """A TF Serving process, to which requests in its own formats are passed unread."""

    def rest(self, route: Route, body: bytes) -> bytes: ...

    def grpc(self, method: str, message: Any) -> Any: ...

    def close(self) -> None: ...


class ModelSet:
    """The models of one process. `noun` is what messages call them.

    Requests that name no model go to `default`. With `single_model`, they may choose among the others.
    """

    def __init__(self, noun: str, default: str = "", single_model: bool = False) -> None:
        self.noun, self.default, self.single_model = noun, default, single_model
        self.default_signature = DEFAULT_SIGNATURE  # This is for the invoke routes.
        self.takes_documents = False
        self.version: str | None = None  # The whole set has this version, if it was loaded with one.
        self.config: dict[str, Any] = {}  # This is `Plan.tensor_config`.
        self.notes: list[str] = []  # These tell a user what may be wrong with a model that has loaded.
        self.child: ChildServer | None = None
        self.versions: dict[str, Versions] = {}
        self.fault: str | None = (
            None  # This says why none can ever answer. A handler that may do so clears it.
        )

    def add(self, servable: Servable) -> None:
        self.takes_documents = isinstance(servable.runtime, TakesDocuments)
        versions = self.versions.setdefault(servable.name, Versions())
        versions.serving = {**versions.serving, servable.version: servable}
        versions.history = {**versions.history, servable.version: VersionStatus(State.AVAILABLE)}

    def get(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        """The labelled, the numbered or else the highest version that is available."""
        versions = self.versions.get(name) or Versions()
        if label is not None and (version := versions.labels.get(label)) is None:
            raise InvalidArgument(f"Unrecognized servable version label: {label}")
        serving = versions.serving
        if servable := serving.get(max(serving, default=0) if version is None else version):
            return servable
        raise not_found(Route(name, version))

    def status(self, name: str, version: int | None = None) -> dict[int, VersionStatus]:
        """The status of one version, or of all that there have been, with the newest first."""
        history = self.versions.get(name, Versions()).history
        if not (numbers := [each for each in sorted(history, reverse=True) if version in (None, each)]):
            raise not_found(Route(name, version, verb="status"))
        return {number: history[number] for number in numbers}


def _check_names(signature: Signature, inputs: Tensors) -> None:
    expected = _braced(signature.inputs)
    if extra := inputs.keys() - signature.inputs.keys() - signature.optional.keys():
        raise InvalidArgument(
            f"input tensor alias not found in signature: {min(extra)}. "
            f"Inputs expected to be in the set {expected}."
        )
    if missing := signature.inputs.keys() - inputs.keys() - signature.defaults.keys():
        raise InvalidArgument(
            f"input size does not match signature: expected {expected}, "
            f"missing but required: {_braced(missing)}."
        )


def _braced(names: Iterable[str]) -> str:
    return "{" + ",".join(sorted(names)) + "}"
