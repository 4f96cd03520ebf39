"""Reads which libraries a model's code imports, and in what order. It runs none of that code."""

import ast
import enum
import hashlib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mms.loading import syntax
from mms.system.packages import package_of

# Parsing holds the interpreter's lock, and `lib/` may hold whole frameworks.
_MAX_SOURCE_BYTES = 512 * 1024
# A change through any of these decides what a later import does.
_TABLES = {"environ": "the environment", "modules": "sys.modules"}
_TABLE_METHODS = ("update", "setdefault", "pop", "clear")
_CALLS = dict.fromkeys(("putenv", "unsetenv", "load_dotenv"), "the environment") | {
    "patch_all": "the standard library"
}


class _When(enum.Enum):
    AT_IMPORT = enum.auto()
    IN_HANDLER = enum.auto()  # The code is in a function of the file that the server imports.
    PERHAPS = enum.auto()


@dataclass
class CodeImports:
    at_import: list[str] = field(default_factory=list)  # Each is `MODULE` or `MODULE:NAME`.
    in_functions: list[str] = field(default_factory=list)
    perhaps: list[str] = field(default_factory=list)  # These are in a branch, or in a helper's function.
    assignments: dict[str, str] = field(default_factory=dict)  # These come before every library.
    change: str | None = None  # This tells of the first other change. The lists end there.
    digest: str = ""


def scan(scripts: Iterable[Path], own_folders: Sequence[str], libraries: Collection[str]) -> CodeImports:
    """Follow the scripts through the modules in `own_folders`, which win over `libraries`."""
    reader = _Reader(own_folders, libraries)
    for script in scripts:
        reader.read(script, _When.AT_IMPORT, is_script=True)
    reader.found.digest = reader.digest.hexdigest()
    return reader.found


class _Reader:
    def __init__(self, own_folders: Sequence[str], libraries: Collection[str]) -> None:
        self.found, self.digest = CodeImports(), hashlib.sha256()
        self._own_folders, self._libraries = [*map(Path, own_folders)], libraries
        self._seen: set[tuple[Path, _When]] = set()
        self._budget = _MAX_SOURCE_BYTES

    def read(self, file: Path, when: _When, is_script: bool = False) -> None:
        """What is not read is left to the instance, which watches its own imports."""
        if (file, when) in self._seen:
            return
        self._seen.add((file, when))
        try:
            if not file.is_file() or (size := file.stat().st_size) > self._budget:
                return
            self._budget -= size
            self.digest.update(source := file.read_bytes())
            self._visit(syntax.parse(source), file, when, is_script)
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            pass  # Importing it will show what is wrong.

    def _visit(self, node: ast.AST, file: Path, when: _When, is_script: bool) -> None:
        if self.found.change or self._take_assignment(node, when):
            return
        if changed := _changed_by(node):
            self.found.change = f"line {getattr(node, 'lineno', 1)} of {file.name} changes {changed}"
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Import(names):
                for each in names:
                    self._import(each.name, [], self._own_folders, when)
            case ast.ImportFrom(module, names, level):
                folders = [file.parents[min(level, len(file.parents)) - 1]] if level else self._own_folders
                self._import(module or "", [each.name for each in names], folders, when, level > 0)
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
                children = list(node.orelse)
            case ast.If() | ast.Match() | ast.ExceptHandler() | ast.For() | ast.While() if (
                when is not _When.IN_HANDLER
            ):
                when = _When.PERHAPS
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                when = _When.IN_HANDLER if is_script and when is not _When.PERHAPS else _When.PERHAPS
        for child in children:
            self._visit(child, file, when, is_script)

    def _take_assignment(self, node: ast.AST, when: _When) -> bool:
        """A template can set a constant just as the code does, if no library has been imported yet."""
        match node:
            case ast.Assign([ast.Subscript(table, ast.Constant(str(name)))], ast.Constant(str(value))):
                if _name_of(table) == "environ" and when is _When.AT_IMPORT and not self.found.at_import:
                    self.found.assignments[name] = value
                    return True
        return False

    def _import(
        self, module: str, names: list[str], folders: list[Path], when: _When, is_relative: bool = False
    ) -> None:
        package = package_of(module)
        has_own = any(os.path.isfile(each) for folder in folders for each in _files_of(folder / package))
        if package in self._libraries and not (is_relative or has_own):
            entries = [f"{module}:{name}" for name in names if name != "*"] or [module]
            found = self.found
            lists = {_When.AT_IMPORT: found.at_import, _When.IN_HANDLER: found.in_functions}
            lists.get(when, found.perhaps).extend(entries)
            return
        parts = module.split(".")
        paths = [parts[: length + 1] for length in range(len(parts))] + [[*parts, name] for name in names]
        for path in paths:
            files = (each for folder in folders for each in _files_of(folder.joinpath(*path)))
            if file := next(filter(os.path.isfile, files), None):
                self.read(file, when)


def _files_of(module: Path) -> tuple[Path, Path]:
    return module / "__init__.py", Path(f"{module}.py")


def _changed_by(node: ast.AST) -> str | None:
    match node:
        case ast.Subscript(table, _, ast.Store() | ast.Del()):
            return _table(table)
        case ast.Call(ast.Attribute(table, method)) if method in _TABLE_METHODS:
            return _table(table)
        case ast.Call(function):
            return _CALLS.get(_name_of(function))
    return None


def _table(node: ast.AST) -> str | None:
    """Many objects have `modules`, so only that of `sys` counts."""
    name = _name_of(node)
    is_of_sys = isinstance(node, ast.Attribute) and _name_of(node.value) == "sys"
    return _TABLES.get(name) if name != "modules" or is_of_sys else None


def _name_of(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
