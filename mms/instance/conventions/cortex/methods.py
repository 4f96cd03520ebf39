"""Cortex passes arguments by name, and only those that a method asks for."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from mms.core.errors import Error
from mms.instance import user_code


class Method:
    def __init__(self, function: Callable[..., Any], offered: Collection[str]) -> None:
        """Raises Error if the function needs an argument that is not offered."""
        self._function = function
        self.yields = user_code.yields(function)
        self.names: list[str] = []
        for each in inspect.signature(function).parameters.values():
            if each.kind is each.VAR_KEYWORD:
                self.names += [name for name in offered if name not in self.names]
            elif each.name in offered and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                self.names.append(each.name)
            elif each.default is each.empty and each.kind is not each.VAR_POSITIONAL:
                raise Error(
                    f"{function.__qualname__} has the parameter {each.name}, which nothing supplies; "
                    f"it can take {', '.join(offered)}, by name"
                )

    def __call__(self, arguments: Mapping[str, object]) -> Any:
        """What `arguments` lacks is None."""
        return user_code.finished(self._function(**{name: arguments.get(name) for name in self.names}))
