"""The replay gate: a new version answers the recent requests of those that serve, before it gets any.

Its reasons never quote a request or an error, because they are logged and stored.
"""

import asyncio
import contextlib
import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from mms.catalog import RECENT
from mms.client.link import Link, never
from mms.core import logs
from mms.core.errors import DeadlineExceeded, Error, from_wire
from mms.core.versions import UNVERSIONED
from mms.ipc import samples
from mms.ipc.messages import Request, pack_request
from mms.ipc.paths import Paths
from mms.ipc.samples import Sample, Verdict
from mms.ipc.state import InstanceState
from mms.settings.model import ModelSettings
from mms.supervisor.models.model import Model
from mms.supervisor.tasks import until

_MAX_SAMPLES = 16
_FETCH_S = 5.0


class FailedReplay(Error):
    status = 409

    def __init__(self, version: str, reason: str) -> None:
        super().__init__(f"the replay gate stopped version {version}: {reason}. A pin overrides the gate")
        self.version, self.reason = version, reason


class ReplayGate:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths

    async def recent(self, serving: Iterable[Model], versions: Collection[str]) -> list[Sample]:
        """The requests that these versions have answered lately."""
        found: list[Sample] = []
        for socket in (each for model in serving for each in self._sockets(model)):
            if len(found) < _MAX_SAMPLES:
                given = samples.unpack(await _exchange(socket, b""))
                found += (each for each in given if (each.request.version_name or UNVERSIONED) in versions)
        return found[:_MAX_SAMPLES]

    async def hand_over(self, model: Model, version: str, recent: list[Sample]) -> None:
        """The next version is then tried too, even if no request comes in between."""
        kept = [
            Sample(replace(request, version_name=version), reply if request.version_name == version else None)
            for request, reply in recent
        ]
        for socket in [each for one in model.family for each in self._sockets(one)][:1] if kept else ():
            await _exchange(socket, b"".join(each.pack() for each in kept))

    async def check(self, model: Model, version: str, settings: ModelSettings, recent: list[Sample]) -> None:
        """`model` holds the version. Raises FailedReplay."""
        log, inner = (
            logs.for_model(model.name),
            None if model.version or not model.signatures else int(version),
        )
        for number, sample in enumerate(recent, 1):
            if problem := await self._problem(model, inner, settings, sample):
                failure = FailedReplay(version, f"on recent request {number} of {len(recent)}, {problem}")
                log.warning(failure.message)
                raise failure
        outcome = f"answered {len(recent)} recent requests" if recent else "had no recent request to answer"
        (model.owner or model).replay_result = f"version {version} {outcome}"
        model.changed()
        log.info("replay gate: version %s %s", version, outcome)

    async def _problem(
        self, model: Model, inner: int | None, settings: ModelSettings, sample: Sample
    ) -> str | None:
        assert model.pool
        deadline = time.monotonic() + settings.load_timeout
        model.pool.wake()
        await until(lambda: bool(self._sockets(model) or model.error), deadline)
        try:
            request = sample.for_version(inner, time.monotonic() + settings.timeout)
            verdict = Verdict.unpack(await asyncio.to_thread(_ask, self._sockets(model)[0], request))
        except (TimeoutError, DeadlineExceeded):
            return f"it did not answer within {settings.timeout:g} s"
        except (Error, OSError, IndexError):
            return "its process died"
        is_strict = settings.replay == "strict"
        if verdict.status >= (400 if is_strict else 500):
            return f"it answered with status {verdict.status}"
        return verdict.disagreement(settings.replay_tolerance) if is_strict else None

    def _sockets(self, model: Model) -> list[str]:
        return [self._paths.socket(each.id) for each in model.instances if each.state is InstanceState.READY]


async def _exchange(socket: str, handed_over: bytes) -> bytes:
    """An instance's recent requests. One that is stuck or gone has none to give."""
    request = samples.internal_request(RECENT, handed_over, time.monotonic() + _FETCH_S)
    try:
        return await asyncio.to_thread(_ask, socket, request)
    except (Error, OSError):
        return b""


def _ask(socket: str, request: Request) -> bytes:
    """It goes ahead of the instance's queue."""
    with contextlib.closing(Link.connect(socket, _FETCH_S)) as link:
        link.request(pack_request(request, 1, arrived=0.0), request.body, request.deadline, never)
        head, body = link.reply(request.deadline, never)
    if "error" in head:
        raise from_wire(head)
    return body
