"""Makes a model's own modules win over the server's."""

import importlib
import os
import site
import sys
from collections.abc import Container, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType

from mms.system import packages

_OURS = ("__main__", "mms")

_activated: set[str] = set()
provided: set[str] = set()  # These modules stand in for another project's.


def activate(import_path: Sequence[str]) -> None:
    """Put folders first on `sys.path`, with what their .pth files add. Call before importing user code."""
    rest = [each for each in sys.path if each not in import_path]
    sys.path[:] = [*import_path, *rest]
    _forget_shadowed(
        [each for each in import_path if each not in _activated]
    )  # This comes first, because a .pth file can import.
    for folder in import_path:
        if folder not in _activated:  # A template has run the files of its own folders.
            _activated.add(folder)
            _run_pth_files(folder)
    added = [each for each in sys.path if each not in rest and each not in import_path]
    sys.path[:] = [*import_path, *added, *rest]
    _forget_shadowed(added)
    importlib.invalidate_caches()  # Namespace packages then look for their parts again.


def provide(name: str, **members: object) -> None:
    """Make a module of our own importable under another project's name. Provide its package first."""
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    provided.add(name)
    package, _, last = name.rpartition(".")
    if package:
        setattr(sys.modules[package], last, module)


def read_sources_from(copies: str) -> None:
    """Run each module as it was when the model was loaded. Its `__file__` stays the same."""
    get_code = SourceFileLoader.get_code

    def get_loaded_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        loaded = _read(copies + os.path.abspath(self.path))
        if loaded is None or loaded == _read(self.path):  # The file may have bytecode, which is quicker.
            return get_code(self, fullname)
        return self.source_to_code(loaded, self.path)

    SourceFileLoader.get_code = get_loaded_code  # type: ignore[assignment, method-assign]


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None


def shadowed(folders: Sequence[str], among: Container[str] = sys.modules, package: str = "") -> Iterator[str]:
    """The names `among` these for which the folders have another module than the one that is imported."""
    for last in sorted(set().union(*map(packages.module_names, folders))):
        name = f"{package}.{last}" if package else last
        if name not in among or name in _OURS or not (spec := PathFinder.find_spec(last, list(folders))):
            continue
        file = getattr(sys.modules.get(name), "__file__", None)
        if spec.origin is None and file is None:
            # A part of a namespace package, such as google.cloud, must not displace the other parts.
            yield from shadowed([os.path.join(folder, last) for folder in folders], package=name)
        elif spec.origin not in (None, file):
            yield name


def _run_pth_files(folder: str) -> None:
    for name in sorted(os.listdir(folder)):
        if name.endswith(".pth") and not name.startswith("."):
            with open(os.path.join(folder, name), "rb") as file:
                is_text = b"\0" not in file.read(1024)  # PyTorch's weights have this suffix too.
            if is_text:
                site.addpackage(folder, name, None)


def _forget_shadowed(folders: Sequence[str]) -> None:
    """Drop the imported modules that the folders provide. Their importers keep the old copy."""
    for name in list(shadowed(folders)):
        if name not in sys.stdlib_module_names:
            for each in [each for each in sys.modules if each == name or each.startswith(f"{name}.")]:
                del sys.modules[each]
            if "." in name:
                parent, _, last = name.rpartition(".")
                vars(sys.modules[parent]).pop(last, None)
