"""Which template a model's instance is forked from."""

import dataclasses
import weakref
from collections.abc import Hashable, Sequence

from mms.ipc.templates import Preimports, TemplateSpec
from mms.system.packages import package_of

# Importing these changes nothing for other code, so they do not set a model's template apart.
_COMMON = frozenset(
    {"numpy", "joblib", "cloudpickle", "requests", "yaml", "PIL", "six", "tqdm", "falcon", "grpc", "orjson"}
    | {"urllib3", "certifi", "idna", "charset_normalizer", "chardet"}  # requests imports these.
)
_MAX_LEARNED = 256


@dataclasses.dataclass(frozen=True)
class Choice:
    template: TemplateSpec
    modules: tuple[str, ...] = ()  # The template imports these before it forks.
    reason: str | None = None  # This says why the instance must import some libraries itself.

    @property
    def holds(self) -> list[str]:
        names = dict.fromkeys((self.template.runtime, *map(package_of, self.modules)))
        return [each for each in names if each not in ("", "mms")]


class Lessons:
    """What instances and templates have shown, and the choice that follows from it."""

    def __init__(self) -> None:
        self._learned: dict[Hashable, tuple[str, ...]] = {}
        self._refused: dict[tuple[TemplateSpec, str], str] = {}
        self._barred: weakref.WeakKeyDictionary[Preimports, str] = weakref.WeakKeyDictionary()

    def choose(self, wanted: Preimports) -> Choice:
        if barred := self._barred.get(wanted):
            return Choice(wanted.template.base, reason=barred)
        modules = [*wanted.modules, *self._learned.get(_likeness(wanted), ())]
        refusals = ((each, self._refused.get((wanted.template, each))) for each in modules)
        unfit = {package_of(each): problem for each, problem in refusals if problem}
        modules = [each for each in modules if package_of(each) not in unfit]
        reason = next(iter(unfit.values()), wanted.limit)
        packages = set(map(package_of, modules))
        heavy = packages - _COMMON
        # A second template of a runtime would cost more than a few light imports do.
        if not heavy and (wanted.template.runtime or not packages):
            return Choice(wanted.template.base, reason=reason)
        if wanted.limit:  # No other model may add to this template.
            template = dataclasses.replace(wanted.template, libraries=tuple(modules), is_fixed=True)
            return Choice(template, tuple(modules), reason)
        template = dataclasses.replace(wanted.template, libraries=tuple(sorted(heavy or packages)))
        return Choice(template, (*modules, *wanted.server_modules), reason)

    def learn(self, wanted: Preimports, imported: Sequence[str]) -> None:
        """An instance has imported these modules itself, so the next template does."""
        key = _likeness(wanted)
        if not imported or wanted.limit or wanted in self._barred:
            return
        known = self._learned.pop(key, ())
        # The same code can load models of different frameworks, which must not pile up in one template.
        is_other = not set(map(package_of, (*wanted.modules, *known))) >= set(map(package_of, imported))
        self._learned[key] = tuple(dict.fromkeys((*(() if is_other else known), *imported)))
        if len(self._learned) > _MAX_LEARNED:
            del self._learned[next(iter(self._learned))]

    def refuse(self, wanted: Preimports, module: str | None, problem: str) -> None:
        """A template could not import `module`, or with None failed for no known cause."""
        learned = self._learned.get(_likeness(wanted), ())
        if module in wanted.modules or module in learned:
            self._refused[wanted.template, module] = problem
        else:
            self.bar(wanted, problem)

    def bar(self, wanted: Preimports, reason: str) -> None:
        """This one load gets no template with libraries."""
        self._barred[wanted] = reason


def _likeness(wanted: Preimports) -> Hashable:
    return wanted.template, wanted.modules, wanted.code_digest, wanted.limit
