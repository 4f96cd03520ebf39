"""How a setting is declared, and how its value is read from each place."""

import dataclasses
import difflib
import json
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from mms.core.documents import Scalar
from mms.core.errors import BadRequest
from mms.core.text import decode_text, require_decoded
from mms.settings.parsers import Parser, checked

T = TypeVar("T")


@dataclass(frozen=True)
class Declaration:
    parse: Parser[Any]
    metavar: str  # This is empty for a switch.
    help: str
    # The first of these SageMaker variables that is set wins. A parser here converts the variable's
    # own units or words, and may return None for "not set".
    variables: Mapping[str, Parser[Any] | None] = field(default_factory=dict)
    repeatable: bool = False
    secret: bool = False

    def read(self, value: object, source: str, parse: Parser[Any] | None = None) -> Any:
        return checked(parse or self.parse, value, source, self.secret)

    def read_environment(self, name: str, environment: Mapping[str, str]) -> Any:
        for variable, parse in {f"MMS_{name.upper()}": None, **self.variables}.items():
            raw = environment.get(variable)
            if raw and (value := self.read(raw, variable, parse)) is not None:
                return value
        return None


def setting(default: T, parse: Parser[Any], metavar: str, help: str, **more: Any) -> T:
    """Declare a field of a settings dataclass."""
    return field(default=default, metadata={"declaration": Declaration(parse, metavar, help, **more)})


def declarations(cls: Any) -> dict[str, Declaration]:
    return {each.name: each.metadata["declaration"] for each in dataclasses.fields(cls) if each.metadata}


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_table(
    table: Mapping[str, object], known: Mapping[str, Declaration], describe: Callable[[str], str]
) -> dict[str, Any]:
    """Check a TOML table or JSON object of settings. `describe` says where a key came from."""
    result = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known:
            hint = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(name, known, 1))
            raise BadRequest(f"{describe(f'{key!r:.80}')} is not a setting{hint}")
        if value is not None:
            result[name] = known[name].read(value, describe(key))
    return result


def read_file(path: Path, known: Mapping[str, Declaration]) -> dict[str, Any]:
    try:
        text = decode_text(path.read_bytes(), str(path), has_comments=True)
        table = tomllib.loads(text, parse_float=Scalar.of_float)
    except OSError as error:
        raise BadRequest(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise BadRequest(f"{path} is not valid TOML: {error}") from None
    require_decoded(json.dumps(table, ensure_ascii=False, default=str), text, str(path))
    return read_table(table, known, lambda key: f"{key} in {path}")
