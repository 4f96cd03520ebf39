"""The table of loaded models."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from mms.core import logs
from mms.core.errors import Conflict, Error, NoSuchModel, Unavailable
from mms.core.registration import Registration
from mms.ipc.frames import Header
from mms.ipc.state import ModelStatus, WhilePending
from mms.supervisor.host import Host
from mms.supervisor.models.admission import Room
from mms.supervisor.models.model import Model
from mms.supervisor.models.publisher import Publisher
from mms.supervisor.models.registrations import Registrations
from mms.supervisor.policy import restart
from mms.supervisor.tasks import background
from mms.supervisor.workflows import Members


class Registry:
    """Every change is published before the call that made it returns."""

    def __init__(self, host: Host) -> None:
        self.models: dict[str, Model] = {}  # by key, in the order of registration
        self.publisher = Publisher(host.paths, host.disk_reserve)
        self.arriving: set[Model] = set()  # loading, and not listed until they serve
        self.leaving: set[Model] = set()
        self.unlisted: set[Model] = set()  # jobs' own loads
        self.members = Members(host, self)
        self.room = Room(host, self)
        self._host = host
        self._stored = Registrations(host)
        self._closed = False

    def restore(self) -> list[Model]:
        """Start loading what was loaded before. A model that now fails stays listed, and stored."""
        return [
            self._list(Model(self._host, each, WhilePending.WAIT, self._on_change, self.members))
            for each in self._stored.read()
        ]

    def named(self, name: str, version: str | None = None) -> list[Model]:
        """Without a version, every load under the name. Raises NoSuchModel if there is none."""
        found = [each for each in self.models.values() if each.registration.name == name]
        if not (found := [each for each in found if version in (None, each.version)]):
            raise NoSuchModel(f"Model {name}{f' version {version}' if version else ''} is not loaded yet.")
        return found

    def has(self, name: str) -> bool:
        return name in self.models or any(each.registration.name == name for each in self.models.values())

    async def load(self, registration: Registration) -> Model:
        """Wait until it serves. A load that fails leaves nothing."""
        while_pending = WhilePending.HIDE if self._host.settings.multi_model else WhilePending.REFUSE

        async def attempt() -> Model:
            async with self._admit(registration, while_pending) as model:
                await model.loaded()
                if self._is_listed(model):
                    self._stored.put(registration)
            return model

        return await self.room.fit(attempt)

    async def load_in_background(self, registration: Registration) -> None:
        """A load that fails stays listed, with its error."""
        async with self._admit(registration, WhilePending.REFUSE):
            self._stored.put(registration)

    async def replace(self, old: Model | None, registration: Registration) -> Model:
        """Load beside `old`, and list the new one in its place only once it serves."""
        self._check_open()
        self.arriving.add(
            model := Model(self._host, registration, WhilePending.WAIT, self._on_change, self.members)
        )
        try:
            await model.loaded()
            if self.models.get(registration.key) is not old or (not old and self.has(registration.name)):
                raise Conflict(f"Model {registration.name} was loaded or unloaded meanwhile.")
            if old and (changes := _changes(registration.settings, old.registration.settings)):
                model.update(*model.changed_by(changes), resize="min_worker" in changes)  # made meanwhile
        except BaseException:
            await asyncio.shield(model.stop(0))
            raise
        finally:
            self.arriving.discard(model)
        self._list(model)
        if old:
            self.retire(old)
        return model

    def list_failure(self, registration: Registration, error: Error) -> None:
        if not self.has(registration.name):
            self._list(
                Model(
                    self._host, registration, WhilePending.WAIT, self._on_change, self.members, failure=error
                )
            )

    async def unload(self, name: str, version: str | None = None) -> None:
        await asyncio.gather(*(self.remove(each) for each in self.named(name, version)))
        logs.for_model(name).info("unloaded")

    def remove(self, model: Model, timeout_s: float = restart.STOP_TIMEOUT_S) -> asyncio.Task[None]:
        """Unlist it now. The task ends when its processes and files are gone."""
        if self._is_listed(model):
            if not self._closed:
                self._stored.drop(model.registration.key)
            del self.models[model.registration.key]
            self.publisher.drop(model.registration.key)
        if model in self.members.models():  # it goes with its last workflow
            return background(asyncio.sleep(0))
        self.leaving.add(model)
        task = background(model.stop(timeout_s))
        task.add_done_callback(lambda _: self.leaving.discard(model))
        return task

    def retire(self, model: Model) -> asyncio.Task[None]:
        """Remove it with no hurry: its requests run to their own deadlines."""
        return self.remove(model, restart.MAX_DRAIN_S)

    async def update(self, name: str, version: str | None, changes: dict[str, Any], wait: bool) -> None:
        checked = [(model, *model.changed_by(changes)) for model in self.named(name, version)]
        for model, registration, plan in checked:
            self._stored.put(registration)
            model.update(registration, plan, resize="min_worker" in changes)
        if wait:
            await asyncio.gather(*(model.scaled() for model, _, _ in checked))

    async def wake(self, key: str) -> None:
        if (model := self.models.get(key) or self.members.find(key)) and model.pool:
            model.pool.wake()

    async def exit_report(self, instance_id: int) -> Header:
        """How an instance ended, for a sender that lost its connection to it."""
        for instance in [
            each for model in self.everyone() for each in model.instances if each.id == instance_id
        ]:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(instance.stopped.wait(), 5)
        return self._host.exit_reports.get(instance_id, {"cause": "dropped the connection", "running": None})

    def tick(self, now: float) -> None:
        self.publisher.catch_up()
        for model in self.everyone():
            model.tick(now)

    async def refuse_loads(self) -> None:
        self._closed = True
        loading = [model for model in self.models.values() if model.status is ModelStatus.PENDING]
        await asyncio.gather(*(self.remove(model, 0) for model in loading))

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(model.stop(0) for model in self.everyone()))

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable("The server is stopping.")

    def _check_free(self, registration: Registration) -> None:
        self._check_open()
        alive = (each.registration for each in self.models.values() if each.status is not ModelStatus.FAILED)
        if any(
            each.name == registration.name and registration.version in (None, each.version) for each in alive
        ):
            version = f" version {registration.version}" if registration.version else ""
            raise Conflict(f"Model {registration.name}{version} is already loaded.")

    @contextlib.asynccontextmanager
    async def _admit(self, registration: Registration, while_pending: WhilePending) -> AsyncIterator[Model]:
        """List a new load. An Error undoes that, and a failed load that is stored gets its place back."""
        self._check_free(registration)
        async with self.room.seat():
            self._check_free(registration)
            failed = self.models.get(registration.key) if registration.key in self._stored else None
            model = self._list(Model(self._host, registration, while_pending, self._on_change, self.members))
        try:
            yield model
        except Error:
            if failed and self._is_listed(model):
                self._list(failed)
            await self.remove(model)
            raise

    def _list(self, model: Model) -> Model:
        self._host.disk_reserve.fill()
        self.models[model.registration.key] = model
        self._on_change(model)
        return model

    def everyone(self) -> list[Model]:
        listed = dict.fromkeys([*self.models.values(), *self.members.models()])
        return [*listed, *self.arriving, *self.leaving, *self.unlisted]

    def _is_listed(self, model: Model) -> bool:
        return self.models.get(model.registration.key) is model

    def _on_change(self, model: Model) -> None:
        if self._is_listed(model):
            self.publisher.put(model.record())
        self.members.publish(model)


def _changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in after.items() if (key, value) not in before.items()}
