"""Finds the model that a name and a version stand for."""

import contextlib
import itertools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from mms.catalog import INVOKE
from mms.client import control, versions
from mms.client.similar import SimilarNames
from mms.core import attributes
from mms.core.errors import BadRequest, DeadlineExceeded, NoSuchModel, NotLoaded, NotServing
from mms.core.names import NAME
from mms.core.versions import ROUTING_KEY_HEADER
from mms.ipc.frames import Header
from mms.ipc.messages import Request
from mms.ipc.paths import Paths
from mms.ipc.state import ModelRecord, ModelStatus, State, StateReader, WhilePending
from mms.settings.server import Settings


class Directory:
    def __init__(self, settings: Settings, paths: Paths) -> None:
        self._settings, self.paths = settings, paths
        self._reader = StateReader(paths)
        self._state = State()
        self._similar = self._state, SimilarNames(())
        self._rounds: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
        self._waiting: Counter[str] = Counter()
        self._counting = threading.Lock()

    def state(self) -> State:
        if (state := self._reader.current()) is not self._state:
            self._state = state
            self._on_change(state)
        return state

    def _on_change(self, state: State) -> None:
        """A subclass may react to a new state here."""

    def ask(self, command: str, **arguments: object) -> Header:
        return control.ask(self.paths, command, **arguments)

    def loads(self, name: str) -> list[ModelRecord]:
        """Every version that is loaded under the name."""
        state = self.state()
        models = state.by_name.get(name)
        if not models and not self._settings.multi_model:  # Each SavedModel in the folder is a name for it.
            listed = [each for each in state.models.values() if not each.is_shadow]
            owners = [each.name for each in listed if name == each.key]
            models = [each for each in listed if name in each.servables or each.name in owners]
        if not models:
            raise NotLoaded(f"Model {name} is not loaded yet.", name=name)
        return models

    def similar_names(self, error: Exception) -> tuple[str, ...]:
        """The loaded names near one that was not found. They are only for callers who may list models."""
        # A platform's callers cannot list models, though no token says so.
        if not (isinstance(error, NoSuchModel) and error.name) or self._settings.platform_managed:
            return ()
        state, (indexed, similar) = self.state(), self._similar
        if state is not indexed:
            loaded = [each for each in state.models.values() if each.status != ModelStatus.FAILED]
            names = [each.name for each in loaded if not each.is_member]
            if not self._settings.multi_model:
                names += [name for each in loaded for name in each.servables]
            self._similar = state, (similar := SimilarNames(names))
        return similar.to(error.name)

    def resolve(self, name: str, version: str | None = None) -> ModelRecord:
        """The model that answers most. It neither loads one nor takes a turn of the round robin."""
        models = self.loads(name)
        return _route(models, name, version or _heaviest(models, name), _first_turn).model

    def answering_version(self, name: str) -> str:
        """The version that answers most."""
        shares = versions.shares(self.loads(name), name)
        return max(reversed(shares), key=shares.__getitem__)

    def ensure(self, name: str, deadline: float = 0.0, version: str | None = None) -> list[ModelRecord]:
        """As `loads`, but a missing name is loaded from the store, and a missing version from its folder."""
        models = self._ensure_name(name, deadline)
        if any(version in each.folder_versions for each in models) and not versions.find(
            models, name, str(version)
        ):
            self.ask("load_version", name=name, version=version)
            return self._ensure_name(name, deadline)
        return models

    def _ensure_name(self, name: str, deadline: float) -> list[ModelRecord]:
        defaults = self._settings.model
        while self._settings.store and NAME.fullmatch(name):
            if models := self.state().by_name.get(name):
                return models
            deadline = deadline or time.monotonic() + defaults.timeout
            try:
                with self._queued(name, defaults.job_queue_size):
                    control.ask(self.paths, "ensure", max(deadline - time.monotonic(), 0.001), name=name)
            except TimeoutError:
                raise DeadlineExceeded(
                    f"Model {name} was not loaded from the store within the timeout."
                ) from None
        return self.loads(name)

    @contextlib.contextmanager
    def _queued(self, name: str, limit: int) -> Iterator[None]:
        """Bounds the requests of this process that wait for a model with no instance ready."""
        with self._counting:
            if self._waiting[name] > limit:
                raise queue_full(name, limit)
            self._waiting[name] += 1
        try:
            yield
        finally:
            with self._counting:
                self._waiting[name] -= 1
                if not self._waiting[name]:
                    del self._waiting[name]

    def only_model(self) -> str:
        """The name that answers a request that gives none."""
        names = list(self.state().by_name)
        if len(names) == 1:
            return names[0]
        if self._settings.multi_model:
            raise BadRequest(
                f"The request names no model, and {len(names)} are loaded. Use /predictions/NAME."
            )
        raise NotServing("The server is starting.")

    def _find_serving(self, name: str, version: str | None, request: Request) -> ModelRecord:
        models = self.ensure(name, request.deadline, version)
        # A call for status or metadata takes no turn, or polling would keep a version from its share.
        only_looks = request.method == "GET" and request.operation != INVOKE
        turn = _first_turn if only_looks else lambda: next(self._rounds[name])
        model, request.version = target = _route(
            models, name, version, turn, request.headers.get(ROUTING_KEY_HEADER)
        )
        has_versions = model.highest or model.servables or len(models) > 1
        request.version_name = versions.name_of(target, name) if has_versions else None
        if request.operation == INVOKE and model.servables and attributes.HEADER in request.headers:
            self._follow_attributes(model, request)
        if model.status == ModelStatus.READY:
            return model
        if model.status == ModelStatus.PENDING:
            if model.while_pending == WhilePending.WAIT:
                return model
            if model.while_pending == WhilePending.HIDE:
                raise NotLoaded(f"Model {name} is not loaded yet.")
            raise NotServing(f"Model {name} is still loading.")
        if self._settings.platform_managed:  # A 404 makes the platform load it again.
            raise NoSuchModel(f"Model {name} is not loaded yet. It failed: {model.error}")
        raise NotServing(f"Model {name} has failed: {model.error}")

    def _follow_attributes(self, model: ModelRecord, request: Request) -> None:
        """SageMaker's header can choose another of the model's own versions, and the instance obeys it."""
        with contextlib.suppress(BadRequest):
            header, is_single = request.headers[attributes.HEADER], not self._settings.multi_model
            route = attributes.parse_attributes(header, model.name, is_single, request.version).route
            numbers = model.servables.get(route.name, [])
            number = max(numbers, default=None) if route.version is None else route.version
            request.version_name = model.version or (str(number) if number in numbers else None)
            request.may_copy &= "tfs-model" not in header


def _heaviest(models: list[ModelRecord], name: str) -> str | None:
    """None unless weights decide."""
    if not ((decider := versions.decider_of(models)) and decider.settings.weights):
        return None
    shares = versions.shares(models, name)
    return max(shares, key=shares.__getitem__)


def _first_turn() -> int:
    return 0


def _route(
    models: list[ModelRecord], name: str, version: str | None, turn: Callable[[], int], key: str | None = None
) -> versions.Target:
    if target := versions.route(models, name, version, turn, key):
        return target
    raise NotLoaded(f"Model {name} version {version} is not loaded yet.")


def queue_full(name: str, limit: int) -> NotServing:
    return NotServing(f"The queue of model {name} is full ({limit} requests).")
