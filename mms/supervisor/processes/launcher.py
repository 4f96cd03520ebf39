"""Gets a process for an instance: forked from a template, or a new interpreter.

Templates start on first need, and stop when unused.
"""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass

from mms.core.errors import Error, Unavailable
from mms.ipc.plan import Plan
from mms.ipc.state import StartMode
from mms.ipc.templates import Preimports, TemplateSpec
from mms.supervisor.policy.templates import Choice, Lessons
from mms.supervisor.processes import forks
from mms.supervisor.processes.children import Children
from mms.supervisor.processes.forks import Launched
from mms.supervisor.processes.output import Output
from mms.supervisor.processes.template import Template, Unfit
from mms.supervisor.tasks import background

log = logging.getLogger(__name__)

_ATTEMPTS = 3


@dataclass(frozen=True)
class Start:
    """How an instance's process came to be."""

    mode: StartMode
    text: str  # This says so in words, with the reason.


class Launcher:
    def __init__(self, children: Children) -> None:
        self.lessons = Lessons()
        self._children = children
        self._templates: dict[TemplateSpec, Template] = {}
        self._kept: set[TemplateSpec] = set()
        self._is_closed = False

    async def warm(self, wanted: Preimports, timeout_s: float) -> None:
        """Start a template that stays for good. Raises Error."""
        choice = self.lessons.choose(wanted)
        self._kept.add(choice.template)
        await self._template(choice.template).prepare(choice.modules, timeout_s)

    async def launch(self, plan: Plan, parent: Launched | None, output: Output) -> tuple[Launched, Start]:
        """`parent` is the model's own process, with `preload_model`."""
        for _ in range(_ATTEMPTS):  # A template can die with the request still in its socket.
            with contextlib.suppress(ConnectionError, ProcessLookupError):
                if parent:
                    start = Start(StartMode.PRELOADED, "forked from a process that has loaded the model")
                    return await forks.fork(self._children, parent, output), start
                if not plan.preimports:
                    start = Start(StartMode.COLD, f"a new interpreter, because {plan.cold_reason}")
                    process = await forks.spawn(self._children, "mms.instance.main", plan.environment, output)
                    return process, start
                template, choice = await self._prepare(plan.preimports, plan.settings.load_timeout)
                return await template.fork(output), _start_of(choice)
            await asyncio.sleep(0.05)
        raise Error(f"no process could be started for the model. {output.tail()}")

    @property
    def templates(self) -> list[Template]:
        return list(self._templates.values())

    def stop_idle(self, idle_s: float, now: float) -> None:
        for template in self._take_unused(idle_s, now, None):
            log.info("stopping the %s template, which is unused", template.name)
            background(template.stop())

    async def free_memory(self, plan: Plan) -> bool:
        """Stop the unused templates, apart from the one that `plan` needs. Return whether there were any."""
        needed = self.lessons.choose(plan.preimports).template if plan.preimports else None
        unused = self._take_unused(0, time.monotonic(), needed)
        await asyncio.shield(asyncio.gather(*(each.stop() for each in unused)))
        return bool(unused)

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(*(each.stop() for each in self._templates.values()))

    async def _prepare(self, wanted: Preimports, timeout_s: float) -> tuple[Template, Choice]:
        """Each failure leaves fewer libraries to import, so this ends."""
        while True:
            choice = self.lessons.choose(wanted)
            template = self._template(choice.template)
            try:
                await template.prepare(choice.modules, timeout_s)
            except Unfit as unfit:
                if not choice.template.libraries:
                    raise Error(unfit.message) from None
                self.lessons.refuse(wanted, unfit.module, unfit.message)
            else:
                return template, choice

    def _template(self, spec: TemplateSpec) -> Template:
        if self._is_closed:
            raise Unavailable("The server is stopping.")
        if spec not in self._templates or self._templates[spec].has_ended:
            self._templates[spec] = Template(self._children, spec)
        return self._templates[spec]

    def _take_unused(self, idle_s: float, now: float, needed: TemplateSpec | None) -> list[Template]:
        idle = {spec: template.idle_s(now) for spec, template in self._templates.items()}
        unused = [spec for spec, seconds in idle.items() if seconds is not None and seconds >= idle_s]
        taken = [self._templates.pop(spec) for spec in unused if spec not in self._kept and spec != needed]
        return [each for each in taken if not each.has_ended]


def _start_of(choice: Choice) -> Start:
    held = ", ".join(choice.holds)
    text = f"forked from a template with {held}" if held else "forked from a template with no library"
    if not choice.reason:
        return Start(StartMode.TEMPLATE, text)
    rest = "any others" if choice.modules else "its libraries"
    mode = StartMode.TEMPLATE if choice.modules else StartMode.COLD
    return Start(mode, f"{text}; it imports {rest} itself, because {choice.reason}")
