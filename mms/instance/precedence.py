"""Notices when a template's imports would win over a model's own modules or environment.

The supervisor then starts the instance again, from a template that has no such libraries.
"""

import builtins
import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

import mms
from mms.catalog import Trait
from mms.instance import imports, preimported
from mms.ipc.plan import Plan
from mms.system import packages

GiveUp = Callable[[str], NoReturn]


@contextlib.contextmanager
def guarded(plan: Plan, give_up: GiveUp) -> Iterator[None]:
    """Load the model inside this block. `give_up` gets the reason, and must end the process."""
    if not preimported.roots:
        yield
        return
    _check_folders(plan.import_path, give_up)
    watch = _ImportWatch(give_up)
    if Trait.USER_CODE in plan.convention.traits:
        builtins.__import__, importlib.import_module = watch, watch.import_module
    try:
        yield
    finally:
        watch.stop()
        _check_folders([each for each in sys.path if each not in plan.import_path], give_up)


def _check_folders(folders: Sequence[str], give_up: GiveUp) -> None:
    new = [os.fspath(each) or "." for each in folders if each not in preimported.search_path]
    if name := next(imports.shadowed(new, preimported.sought), None):
        give_up(f"it has its own {name}")


class _ImportWatch:
    """It stands in for `__import__`, to see what a library would have found when the model imports it."""

    def __init__(self, give_up: GiveUp) -> None:
        assert preimported.spec
        self._give_up, self._import = give_up, builtins.__import__
        self._import_module = importlib.import_module
        self._awaited = preimported.roots - {"mms"}
        self._assigned = dict(preimported.spec.assignments)
        ours = [os.path.dirname(each) for each in (mms.__file__, os.__file__)]
        self._others = [*ours, *preimported.spec.import_path, *packages.site_folders()]
        self._before: dict[str, str] | None = None

    def __call__(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if (
            self._awaited
            and not level
            and not packages.is_inside((globals or {}).get("__file__"), self._others)
        ):
            self._see(name.partition(".")[0])
        return self._import(name, globals, locals, fromlist, level)

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        if self._awaited and not packages.is_inside(sys._getframe(1).f_globals.get("__file__"), self._others):
            self._see(name.partition(".")[0])
        return self._import_module(name, package)

    def stop(self) -> None:
        self._awaited = set()
        if importlib.import_module == self.import_module:
            importlib.import_module = self._import_module
        if builtins.__import__ is self:
            builtins.__import__ = self._import

    def _see(self, package: str) -> None:
        # Code has to import `os` before it can set anything, and by then the server has set its own.
        now = dict(os.environ) | self._assigned if self._before is None or package in self._awaited else {}
        if self._before is None:
            self._before = now
        if package in self._awaited:
            self._awaited.remove(package)
            if changed := now.items() ^ self._before.items():
                self._give_up(f"its code sets {min(changed)[0]} before it imports {package}")
            _check_folders(sys.path, self._give_up)
