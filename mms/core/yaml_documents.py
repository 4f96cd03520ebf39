"""Reads YAML as a Document. This is apart from `documents`, so that most processes do without PyYAML."""

import re
from typing import Any

import yaml

from mms.core.documents import Document, Scalar
from mms.core.text import require_decoded

_TAG = "tag:yaml.org,2002:"


def read_yaml(text: str, subject: str) -> Document:
    """Empty documents are skipped. Raises ValueError, RecursionError, or BadRequest for undecoded bytes."""
    try:
        loader = _Loader(text, subject)
        found = [each for each in loader.documents() if each is not None]
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None
    if len(found) > 1:
        raise ValueError(f"it holds {len(found)} documents, with `---` between them; join them into one")
    return Document(found[0] if found else None, loader.repeats)


class _Loader(yaml.SafeLoader):
    # Surrogates are let through, because they stand for undecoded bytes, which a comment may have.
    NON_PRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")  # type: ignore[misc]

    def __init__(self, text: str, subject: str) -> None:
        super().__init__(text)
        self._text, self._subject = text, subject
        self.repeats: list[str] = []

    def documents(self) -> list[Any]:
        found = []
        while self.check_data():  # type: ignore[no-untyped-call]
            found.append(self.get_data())
        return found

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        require_decoded(node.value, self._text, self._subject)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Repeats are found here, before `<<` merges in keys that the mapping is meant to override."""
        node = super().compose_mapping_node(anchor)
        seen: dict[str, yaml.Node] = {}
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                first = seen.setdefault(key.value, value)
                if first is not value and yaml.serialize(first) != yaml.serialize(value):
                    self.repeats.append(
                        f"the key {key.value!r:.80} is repeated in line {key.start_mark.line + 1}"
                    )
        return node

    def construct_typed(self, node: yaml.Node) -> str:
        text = str(self.construct_scalar(node))  # type: ignore[arg-type]
        try:
            return Scalar.of(text, yaml.SafeLoader.yaml_constructors[node.tag](self, node))
        except (ValueError, LookupError, AttributeError):  # It only looks like one, as 2024-13-45 does.
            return text


for _name in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_typed)
