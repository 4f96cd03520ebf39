"""One template's process, from its start until it is reaped."""

import asyncio
import logging
import signal
import time
from collections.abc import Sequence

from mms.core.errors import Error
from mms.ipc.frames import Header
from mms.ipc.templates import IMPORT, TemplateSpec
from mms.supervisor.processes import forks, streams
from mms.supervisor.processes.children import Child, Children
from mms.supervisor.processes.forks import Launched
from mms.supervisor.processes.output import Output
from mms.supervisor.resources.memory import first_to_be_killed
from mms.supervisor.tasks import background
from mms.system import processes

log = logging.getLogger(__name__)

_ENVIRONMENT = forks.ONE_THREAD | {
    "JE_ARROW_MALLOC_CONF": "background_thread:false",  # PyArrow would start a thread on import.
}


class Unfit(Error):
    """The template has ended, and another would end in the same way."""

    module: str | None = None  # This is set if importing it was the cause.


class Template:
    """Its methods raise Unfit, or ProcessLookupError or ConnectionError if another attempt may work."""

    def __init__(self, children: Children, spec: TemplateSpec) -> None:
        self.name = "+".join(filter(None, (spec.runtime, *spec.libraries)))[:80] or "python"
        self.has_ended = False
        self._children, self._spec = children, spec
        self._process: Launched | None = None
        self._output: Output | None = None
        self._imported: set[str] = set()
        self._turn = asyncio.Lock()  # It does one thing at a time.
        self._forks: list[Child] = []
        self._callers = 0
        self._used_at = time.monotonic()

    @property
    def pids(self) -> list[int]:
        """Its own process, and then its living forks. It has none until it has started."""
        living = [each.pid for each in self._forks if each.code is None]
        return [self._process.child.pid, *living] if self._process and not self.has_ended else []

    def idle_s(self, now: float) -> float | None:
        """The result is None while it is in use. Its forks share its pages, so each counts as a use."""
        while self._forks and self._forks[-1].code is not None:
            self._forks.pop()
            self._used_at = now
        return None if self._forks or self._callers else now - self._used_at

    async def prepare(self, modules: Sequence[str], timeout_s: float) -> None:
        """Start it if need be, and have it import `modules`. That goes on if the caller is cancelled."""
        if self._process and self._imported.issuperset(modules):
            return
        self._callers += 1
        if error := await asyncio.shield(background(self._prepare(modules, timeout_s))):
            raise error

    async def fork(self, output: Output) -> Launched:
        self._callers += 1
        try:
            async with self._turn:
                if not self._process or self.has_ended:
                    raise ProcessLookupError
                launched = await forks.fork(self._children, self._process, output)
        finally:
            self._callers -= 1
        self._forks = [*(each for each in self._forks if each.code is None), launched.child]
        return launched

    async def stop(self) -> None:
        self.has_ended = True
        if self._process:
            await self._children.kill(self._process.child)

    async def _prepare(self, modules: Sequence[str], timeout_s: float) -> Exception | None:
        try:
            async with self._turn:
                try:
                    async with asyncio.timeout(timeout_s):
                        await self._start_and_import([each for each in modules if each not in self._imported])
                except BaseException:
                    await self.stop()
                    raise
        except TimeoutError:
            return Unfit(f"the {self.name} template was not ready in {timeout_s:g} s")
        except (Error, OSError) as error:
            return error
        finally:
            self._callers -= 1
            self._used_at = time.monotonic()
        return None

    async def _start_and_import(self, modules: list[str]) -> None:
        if self.has_ended:
            raise ProcessLookupError
        if not (process := self._process):
            process = await self._start()
        if modules:
            process.writer.write(IMPORT)
            streams.send(process.writer, {"modules": modules})
            with first_to_be_killed(process.child.pid):
                await self._check(process, await process.report())
            self._imported.update(modules)

    async def _start(self) -> Launched:
        self._output = output = Output(lambda line: log.info("%s template: %s", self.name, line))
        try:
            self._process = await forks.spawn(self._children, "mms.instance.template", _ENVIRONMENT, output)
        finally:
            output.release()
        background(self._clean_up(self._process, output))
        await self._check(self._process, await self._process.assign(self._spec))
        return self._process

    async def _check(self, process: Launched, report: Header | None) -> None:
        if report is None:
            assert self._output
            await self.stop()
            self._output.close()
            if process.child.code == -signal.SIGKILL and not self._spec.libraries:
                raise ProcessLookupError  # Nothing that it did can explain this.
            ending = processes.describe_exit(process.child.code or 0)
            raise Unfit(f"the {self.name} template {ending}. {self._output.tail()}".strip())
        if "problem" in report:
            unfit = Unfit(report["problem"])
            unfit.module = report["module"]
            raise unfit

    async def _clean_up(self, process: Launched, output: Output) -> None:
        await process.child.wait()
        if not self.has_ended and not self._turn.locked():
            log.warning("the %s template %s", self.name, processes.describe_exit(process.child.code or 0))
        await self.stop()
        async with self._turn:  # Whoever has the turn is still reading its last words.
            process.writer.close()
            output.close()
