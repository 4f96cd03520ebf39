"""The classes that a handler imports from `djl_python`."""

import csv
import datetime
import functools
import io
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from mms.instance.conventions.djl import nd_list
from mms.payloads import media
from mms.payloads.text import to_text
from mms.payloads.user_json import parse_json


def batch_key(key: str, index: int) -> str:
    return f"batch_{index:03d}.{key}"


class PairList:
    """Keys may repeat, or be None."""

    def __init__(self, keys: Iterable[Any] | None = None, values: Iterable[Any] | None = None) -> None:
        self.keys, self.values = list(keys or ()), list(values or ())

    def add(self, key: Any = None, value: Any = None) -> None:
        self.keys.append(key)
        self.values.append(value)

    def get(self, key: Any) -> Any:
        return self.values[self.keys.index(key)] if key in self.keys else None

    def get_keys(self) -> list[Any]:
        return self.keys

    def get_values(self) -> list[Any]:
        return self.values

    def key_at(self, index: int) -> Any:
        return self.keys[index]

    def value_at(self, index: int) -> Any:
        return self.values[index]

    def size(self) -> int:
        return len(self.keys)

    def is_empty(self) -> bool:
        return not self.keys


class Input:
    def __init__(self) -> None:
        self.properties: dict[str, str] = {}
        self.content = PairList()

    def get_properties(self) -> dict[str, str]:
        return self.properties

    def get_property(self, key: str) -> str | None:
        return next((value for name, value in self.properties.items() if name.lower() == key.lower()), None)

    def get_content(self) -> PairList:
        return self.content

    def is_empty(self) -> bool:
        return self.content.is_empty()

    def contains_key(self, key: str) -> bool:
        return key in self.content.keys

    def is_batch(self) -> bool:
        return not self.is_empty() and "batch_size" in self.properties

    def get_batch_size(self) -> int:
        return int(self.properties["batch_size"]) if self.is_batch() else 1

    def get_batches(self) -> list["Input"]:
        if not self.is_batch():
            return [self]
        parts = {batch_key("", index): Input() for index in range(self.get_batch_size())}
        for key, value in self.properties.items():
            prefix, dot, name = key.partition(".")
            if part := parts.get(prefix + dot):
                part.properties[name] = value
        for key, data in zip(self.content.keys, self.content.values, strict=True):
            prefix, dot, name = key.partition(".")
            parts[prefix + dot].content.add(name, data)
        return list(parts.values())

    def get_data(self, key: str | None = None) -> Any:
        name = self._media_type().name
        readers = {
            "application/json": self.get_as_json,
            "tensor/ndlist": self.get_as_numpy,
            "tensor/npz": self.get_as_npz,
            "text": self.get_as_string,
            "image": self.get_as_image,
        }
        return (readers.get(name) or readers.get(name.partition("/")[0]) or self.get_as_bytes)(key)

    def get_as_bytes(self, key: str | None = None) -> Any:
        if self.is_empty():
            return None
        if key and not self.contains_key(key):
            raise KeyError(f"The request has no {key}")
        return self.content.get(key or "data") if key or self.contains_key("data") else self.content.values[0]

    def get_as_string(self, key: str | None = None) -> str:
        return to_text(bytes(self.get_as_bytes(key)), self._media_type(), any_label=True)

    def get_as_json(self, key: str | None = None) -> Any:
        return parse_json(self.get_as_string(key))

    def get_as_csv(self, key: str | None = None) -> list[dict[str, str]]:
        return list(csv.DictReader(io.StringIO(self.get_as_string(key), newline="")))

    def get_as_image(self, key: str | None = None) -> Any:
        from PIL import Image

        return Image.open(io.BytesIO(self.get_as_bytes(key)))

    def get_as_numpy(self, key: str | None = None) -> list[Any]:
        return nd_list.decode(self.get_as_bytes(key))

    get_as_npz = get_as_numpy

    def _media_type(self) -> media.MediaType:
        return media.parse_media_type(self.get_property("content-type") or "")


def _as_line(item: object) -> bytes:
    return _to_json({"outputs": item}) + b"\n"


class Output:
    def __init__(self, code: int = 200, message: str = "OK") -> None:
        self.code, self.message = code, message
        self.properties: dict[str, object] = {}
        self.content = PairList()
        self.batch_indices: dict[int, int] = {}  # An item's place leads to the request that it answers.
        self.item_types: dict[int, str] = {}  # In a batch, each caller may accept another type.
        self.stream: Iterator[bytes] | None = None
        self.afterwards: Callable[[], object] | None = None

    def set_code(self, code: int) -> Self:
        self.code = code
        return self

    def set_message(self, message: str) -> Self:
        self.message = message
        return self

    def add_property(self, key: str, val: object) -> Self:
        if key.lower() == "content-type":
            self.item_types.clear()
        self.properties[key] = val
        return self

    def error(self, error: str, code: int = 424, message: str = "prediction failure") -> Self:
        self.set_code(code).set_message(message).add_property("content-type", "application/json")
        return self.add_as_json({"code": code, "message": message, "error": error})

    def add(self, value: object, key: str | None = None, batch_index: int | None = None) -> Self:
        if batch_index is not None:
            self.batch_indices[self.content.size()] = batch_index
        self.content.add(key, _to_bytes(value))
        return self

    def add_as_json(self, val: object, key: str | None = None, batch_index: int | None = None) -> Self:
        return self.add(_to_json(val), key, batch_index)

    def add_as_numpy(self, np_list: Any, key: str | None = None, batch_index: int | None = None) -> Self:
        return self.add(nd_list.encode(np_list), key, batch_index)

    def add_as_npz(self, np_list: Any, key: str | None = None, batch_index: int | None = None) -> Self:
        import numpy as np

        np.savez(buffer := io.BytesIO(), *np_list)
        return self.add(buffer.getvalue(), key, batch_index)

    def add_stream_content(
        self, stream_content: Iterable[object], output_formatter: Callable[[object], object] | None = _as_line
    ) -> Self:
        self.stream = (
            _to_bytes(output_formatter(each) if output_formatter else each) for each in stream_content
        )
        return self

    def finalize(self, finalize_function: Callable[..., object], *args: object) -> Self:
        self.afterwards = functools.partial(finalize_function, *args)
        return self


def _to_bytes(value: object) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    return value.encode() if isinstance(value, str) else _to_json(value)


def _to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, datetime.datetime):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"the handler added a {type(value).__name__}, which cannot be written as JSON")
