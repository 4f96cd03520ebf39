"""What a Python file defines and imports, read without running it."""

import ast
from collections.abc import Iterator
from pathlib import Path

from mms.core.units import MIB
from mms.loading import syntax


def statements(file: Path, *words: bytes) -> list[ast.stmt]:
    """A file that has none of the words is not parsed. Importing a broken one will show what is wrong."""
    try:
        source = file.read_bytes() if file.is_file() and file.stat().st_size <= MIB else b""
        return syntax.parse(source).body if any(each in source for each in words) else []
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def bound_names(nodes: list[ast.stmt]) -> Iterator[str]:
    """The names that these statements give to the module."""
    for node in nodes:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.Import(names) | ast.ImportFrom(names=names):
                yield from (each.asname or each.name for each in names)
            case ast.Assign() | ast.AnnAssign():
                stores = (each for each in ast.walk(node) if isinstance(each, ast.Name))
                yield from (each.id for each in stores if isinstance(each.ctx, ast.Store))
            case _:
                for block in (node, *getattr(node, "handlers", ())):
                    yield from bound_names([*getattr(block, "body", ()), *getattr(block, "orelse", ())])


def imports_package(file: Path, package: str) -> bool:
    for node in (each for top in statements(file, package.encode()) for each in ast.walk(top)):
        modules = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        modules += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
        if any(each.partition(".")[0] == package for each in modules):
            return True
    return False
