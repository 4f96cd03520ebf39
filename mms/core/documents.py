"""Files of settings, read so that a version such as `1.10` or a variable such as `NO` stays as typed."""

import copy
import json
from typing import Any, NamedTuple, Self


class Scalar(str):
    """Unquoted text that its format reads as a number, a date or a switch. That reading is its `value`."""

    value: object

    @classmethod
    def of(cls, text: str, value: object) -> Self:
        scalar = cls(text)
        scalar.value = value
        return scalar

    @classmethod
    def of_float(cls, text: str) -> Self:
        return cls.of(text, float(text))

    def __repr__(self) -> str:
        return str(self)

    def __deepcopy__(self, memo: object) -> object:
        return self.value


class Document(NamedTuple):
    content: Any
    repeats: list[str]  # Each says which key has two different values in one mapping. The last is kept.


def with_values(content: Any) -> Any:
    """A copy in which each Scalar is its value. What YAML's anchors share stays shared."""
    return copy.deepcopy(content)


def read_json(text: str) -> Document:
    """Each number with a fraction or an exponent is a Scalar. Raises ValueError or RecursionError."""
    repeats: list[str] = []

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        last = dict(pairs)
        if len(last) < len(pairs):
            repeats.extend(f"the key {key!r:.80} is repeated" for key, value in pairs if value != last[key])
        return last

    return Document(json.loads(text, object_pairs_hook=mapping, parse_float=Scalar.of_float), repeats)
