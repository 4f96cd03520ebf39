"""Parsers for setting values, which arrive as text (flags, variables) or typed (TOML, JSON).

Each raises ValueError with what it expected, and `checked` adds where the value came from.
"""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias, TypeVar

from mms.core.documents import Scalar, with_values
from mms.core.errors import BadRequest
from mms.core.names import NAME

T = TypeVar("T")
Parser: TypeAlias = Callable[[object], T]


def checked(parse: Parser[T], value: object, subject: str, secret: bool = False) -> T:
    """The parsed value. Raises BadRequest, which starts with `subject`, and quotes no secret."""
    try:
        return parse(value)
    except ValueError as expected:
        got = "" if secret else f", not {value!r:.80}"
        raise BadRequest(f"{subject} must be {expected}{got}") from None


def text(value: object) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ValueError("one line of text")
    return str(value)


def _spelled(value: object) -> str:
    """A number or a switch as text. Plain digits are decimal, and the file's format reads `0x10` or `yes`."""
    return str(value.value if isinstance(value, Scalar) and not value.isdecimal() else value).strip()


def boolean(value: object) -> bool:
    word = _spelled(value).lower()
    if word not in ("true", "false"):
        raise ValueError("true or false")
    return word == "true"


def integer(low: int, high: int = 2**31 - 1) -> Parser[int]:
    def parse(value: object) -> int:
        digits = _spelled(value)
        if not re.fullmatch(r"-?[0-9]{1,18}", digits) or not low <= int(digits) <= high:
            raise ValueError(f"a whole number from {low} to {high}")
        return int(digits)

    return parse


def number(low: float, high: float) -> Parser[float]:
    def parse(value: object) -> float:
        try:
            result = float(_spelled(value))
        except ValueError:
            result = math.nan
        if not low <= result <= high:
            raise ValueError(f"a number from {low:g} to {high:.10g}")
        return result

    return parse


def choice(*words: str) -> Parser[str]:
    def parse(value: object) -> str:
        word = str(value).strip().lower()
        if word not in words:
            raise ValueError(f"one of {', '.join(words)}")
        return word

    return parse


def log_level(value: object) -> str:
    """It takes Python's level names, and nginx's."""
    nginx = {
        "notice": "info",
        "warn": "warning",
        "crit": "critical",
        "alert": "critical",
        "emerg": "critical",
    }
    word = choice("debug", "info", "warning", "error", "critical", *nginx)(value)
    return nginx.get(word, word)


def device(value: object) -> str:
    """`auto`, `cpu`, `*`, or GPU numbers joined by commas. DJL's spellings are read too."""
    words = value if isinstance(value, list) else re.split(r"[,;]", str(value))
    cleaned = [str(word).strip().lower() for word in words]
    if cleaned in (["auto"], ["cpu"], ["*"], ["-1"]):
        return "cpu" if cleaned == ["-1"] else cleaned[0]
    found = [re.fullmatch(r"(?:gpu|cuda)?:?([0-9]{1,3})", word) for word in cleaned]
    if not found or not all(found):
        raise ValueError("auto, cpu, * or a list of GPU numbers")
    return ",".join(dict.fromkeys(str(int(match[1])) for match in found if match))


def name(value: object) -> str:
    if not NAME.fullmatch(str(value)):
        raise ValueError("letters, digits, dots, dashes and underscores")
    return str(value)


def version(value: object) -> str:
    # These words follow a model's name in routes.
    if isinstance(value, bool) or not NAME.fullmatch(str(value)) or value in ("invoke", "all"):
        raise ValueError("letters, digits, dots, dashes and underscores, other than `invoke` and `all`")
    return str(value)


def weights(value: object) -> str:
    """Text such as `1:90,2:10`, or a table of versions. The result is in the first form."""
    pairs = value.items() if isinstance(value, dict) else (each.split(":") for each in str(value).split(","))
    try:
        found = [(version(str(key).strip()), number(0, 1e9)(str(share).strip(" %"))) for key, share in pairs]
    except ValueError:
        found = []
    if len(dict(found)) < len(found) or not any(share for _, share in found):
        raise ValueError("different versions with their weights, such as 1:90,2:10, and not all 0")
    return ",".join(f"{key}:{share:g}" for key, share in found)


def json_or_text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(with_values(value), default=str)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("JSON or a file name")
    return str(value)


def path(value: object) -> str:
    try:
        return str(Path(text(value)).expanduser().absolute())
    except RuntimeError:
        raise ValueError("a path whose ~ names a user") from None


def folder(value: object) -> str:
    if not Path(result := path(value)).is_dir():
        raise ValueError("an existing folder")
    return result


def url(value: object) -> str:
    if not re.match(r"(s3|gs|https?)://[^/]", text(value)):
        raise ValueError("a URL that starts with s3://, gs://, http:// or https://")
    return str(value)


def folder_or_url(value: object) -> str:
    if re.match(r"(s3|gs)://[^/]", text(value)):
        return str(value)
    try:
        return folder(str(value).removeprefix("file://"))
    except ValueError:
        raise ValueError("an existing folder, or a URL that starts with s3:// or gs://") from None


def port_range(value: object) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,5})\s*-\s*([0-9]{1,5})\s*", str(value))
    if not match or not 0 < int(match[1]) < int(match[2]) <= 65535:
        raise ValueError("LOW-HIGH, at least two ports from 1 to 65535")
    return int(match[1]), int(match[2])


def several(parse: Parser[T]) -> Parser[tuple[T, ...]]:
    """A parser of a list, which in a variable is comma-separated."""

    def parse_all(value: object) -> tuple[T, ...]:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(parse(item) for item in items)

    return parse_all


seconds = number(0.001, 7 * 24 * 3600)
