"""Parses a model's Python files, which several steps of a load read."""

import ast
import functools
import threading

_parsing = threading.Lock()  # Before Python 3.11.8, two threads in the parser can raise SystemError.


@functools.lru_cache(8)
def parse(source: bytes) -> ast.Module:
    """Callers share the result, and must not change it. Raises what `ast.parse` raises."""
    with _parsing:
        return ast.parse(source)
