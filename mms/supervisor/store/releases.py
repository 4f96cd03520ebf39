"""Keeps what the API and the replay gate decide about an entry in step with its uploads."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any

from mms.client import versions
from mms.core.errors import Error
from mms.sources import Snapshot
from mms.supervisor.models.model import Model
from mms.supervisor.models.registry import Registry
from mms.supervisor.releases.replay import FailedReplay
from mms.supervisor.store import rules, stopped
from mms.supervisor.store.disk import Copy, Disk
from mms.supervisor.store.pauses import Pauses
from mms.supervisor.tasks import background

_LOOK_S = 2.0  # A change of rule is in force by then, and its reply waits no longer for a slow store.


class Releases:
    def __init__(
        self, registry: Registry, disk: Disk, snapshot: Callable[[str], Awaitable[Snapshot | None]]
    ) -> None:
        self.pauses = Pauses()
        self._registry, self._stored, self._disk, self._snapshot = registry, registry.stored, disk, snapshot

    @contextlib.asynccontextmanager
    async def changing_rule(self, name: str, rule: dict[str, Any]) -> AsyncIterator[None]:
        """Put the rule in force inside this block. No reload runs meanwhile, unless it has this rule too."""
        is_repeated = rules.holds_for(self._stored, name, rule, self._fetched(name))
        with contextlib.nullcontext() if is_repeated else self.pauses.pause(name):
            yield
            if (model := self._registry.models.get(name)) and (copy := self._disk.serving(model)):
                earlier = [*await self._listed(name), *self._fetched(name)]
                rules.overrule(self._stored, name, rule, copy.folder, earlier)

    def keep_stopped(self, model: Model, version: str, reason: str) -> None:
        """Have a version stay stopped when its model has been evicted."""
        if copy := self._disk.serving(model):
            stopped.add(self._stored, copy.name, copy.snapshot, version, reason)

    def keep_refusal(self, upload: Snapshot, old: Model, failure: FailedReplay) -> None:
        name, version, copy = old.registration.name, failure.version, self._disk.serving(old)
        served = copy.snapshot if copy and version in _served_by(old) else None
        stopped.add(self._stored, name, upload, version, failure.reason, served)
        if version not in versions.known(old.records(), name):
            marks = old.registration.stopped | {version: failure.reason}
            old.registration = replace(old.registration, stopped=marks)

    def check_not_refused(self, upload: Snapshot, good: Copy) -> None:
        """Raises FailedReplay if the gate has stopped a version that `good` served, or all that there are."""
        marks = stopped.reasons(self._stored, good.name, upload)
        has_others = any(each.isdecimal() and str(int(each)) not in marks for each in upload.subfolders())
        for version, reason in marks.items():
            if not has_others or version in _served_by(good.models[-1]):
                raise FailedReplay(version, reason)

    def _fetched(self, name: str) -> list[Snapshot]:
        """A copy that was replaced is left out, because the same files may be uploaded again later."""
        model = self._registry.models.get(name)
        return [each.snapshot for each in self._disk.of(name) if each.is_held or model in each.models]

    async def _listed(self, name: str) -> list[Snapshot]:
        """The entry as it is now, if the store says in time. If not, the next poll may undo the change."""

        async def look() -> Snapshot | None:
            with contextlib.suppress(Error):
                return await self._snapshot(name)
            return None

        done, _ = await asyncio.wait([background(look())], timeout=_LOOK_S)
        return list(filter(None, (each.result() for each in done)))


def _served_by(model: Model) -> set[str]:
    return set(versions.known([model.record()], model.name)) - model.registration.stopped.keys()
