"""The table of models. It starts none, and publishes each change before the call that made it returns."""

import asyncio
import dataclasses
from dataclasses import dataclass

from mms.core.errors import NoSuchModel
from mms.core.versions import NO_VERSION
from mms.ipc.state import ModelRecord, companion_key
from mms.supervisor.host import Host
from mms.supervisor.models.model import Model
from mms.supervisor.models.publisher import Publisher
from mms.supervisor.models.registrations import Registrations
from mms.supervisor.policy import restart
from mms.supervisor.policy.loading import OWNED
from mms.supervisor.tasks import background


@dataclass(frozen=True)
class Alias:
    """A further record with a model's instances, which only the `owner` calls. It keeps the model loaded."""

    owner: Model
    name: str
    version: str | None
    model: Model


class Registry:
    def __init__(self, host: Host) -> None:
        self.models: dict[str, Model] = {}  # These are listed, by key and in the order of registration.
        self.aliases: dict[str, Alias] = {}
        self.stored = Registrations(host)
        self.publisher = Publisher(host.paths, host.disk_reserve)
        self.is_closed = False  # The server is stopping, so models go but stay stored.
        self._tracked: set[Model] = set()

    def all_models(self) -> set[Model]:
        """The listed models, and all others that are not gone yet."""
        return self._tracked.union(self.models.values())

    def with_name(self, name: str) -> list[Model]:
        return [each for each in self.models.values() if each.registration.name == name]

    def require(self, name: str, version: str | None) -> list[Model]:
        """Without a version, every model under the name. Raises NoSuchModel if there is none."""
        named = self.with_name(name)
        if version == NO_VERSION and name in self.models:
            return [self.models[name]]
        if found := [each for each in named if version in (None, each.version)]:
            return found
        if found := [each for each in named if each.plan and version in each.plan.folder_versions]:
            return found
        raise NoSuchModel(
            f"Model {name}{f' version {version}' if version else ''} is not loaded yet.", name=name
        )

    def find(self, key: str) -> Model | None:
        owner, _, version = key.partition("@")
        model = self.aliases[owner].model if owner in self.aliases else self.models.get(owner)
        return model.companions.get(version) if model and version else model

    def has(self, name: str) -> bool:
        return name in self.models or bool(self.with_name(name))

    def is_listed(self, model: Model) -> bool:
        return self.models.get(model.key) is model

    def track(self, model: Model) -> None:
        """Follow a model until it is gone, whether or not it is listed."""
        self._tracked.add(model)
        model.watchers.append(self._publish)

    def put(self, model: Model) -> None:
        """List a model, in place of any other with its key."""
        self.models[model.key] = model
        self._publish(model)

    def put_alias(self, key: str, alias: Alias) -> None:
        self.aliases[key] = alias
        self._publish(alias.model)

    def drop_alias(self, key: str) -> Model:
        self.publisher.drop(key)
        return self.aliases.pop(key).model

    def remove(self, model: Model, timeout_s: float = restart.STOP_TIMEOUT_S) -> asyncio.Task[None]:
        """Unlist it now. Unless it has an alias, the task ends when its processes and files are gone."""
        if self.is_listed(model):
            if not self.is_closed:
                self.stored.drop(model.key)
            del self.models[model.key]
            self.publisher.drop(model.key)
        if any(each.model is model for each in self.aliases.values()):
            model.policy = OWNED
            return background(asyncio.sleep(0))
        return model.stop(timeout_s)

    def retire(self, model: Model) -> asyncio.Task[None]:
        """Remove it, and let its requests run to their own deadlines."""
        return self.remove(model, restart.MAX_DRAIN_S)

    def _publish(self, model: Model) -> None:
        if model.is_gone:
            self._tracked.discard(model)
        if self.is_listed(owner := model.owner or model):
            self.publisher.put(*owner.records())
        for key, alias in self.aliases.items():
            if alias.model is owner:
                self.publisher.put(_as_member(owner, key, alias))


def _as_member(model: Model, key: str, alias: Alias) -> ModelRecord:
    own, *companions = model.records()
    loads = [
        dataclasses.replace(
            each,
            key=companion_key(key, str(each.version)) if each.is_companion else key,
            servables={key: each.servables[own.name]} if own.name in each.servables else {},
        )
        for each in (own, *companions)
        if (own.settings.policy or own.settings.shadow or own.stopped or companions) and not each.is_shadow
    ]
    return dataclasses.replace(
        own,
        key=key,
        name=alias.name,
        version=alias.version,
        is_member=True,
        own_name=own.name,
        member_loads=loads,
    )
