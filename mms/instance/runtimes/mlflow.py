"""MLflow's model folders, of any flavour, through `mlflow.pyfunc`."""

import contextlib
import re
from collections.abc import Collection, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from mms.core.errors import Error, InvalidArgument
from mms.core.signature import DEFAULT_SIGNATURE, TABLE_INPUT, Signature, Tensors, TensorSpec
from mms.instance import user_code
from mms.instance.runtimes.library import LibraryModel, to_tensor, version_notes
from mms.instance.runtimes.tabular import PROBABILITIES, TableModel
from mms.ipc.plan import InstanceSpec
from mms.tensors import tables
from mms.tensors.json_decoding import to_tensor as json_to_tensor
from mms.tensors.runtime import TakesDocuments
from mms.tensors.tables import Table

_PIN = re.compile(r"^([\w.-]+)==([\w.+]+)", re.MULTILINE)
_NUMBERS = ("boolean", "integer", "long", "float", "double")
_LEADING_ZERO = re.compile(r"\s*0[0-9]")
_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,20}\s*")
_CHAT_KEYS = ("messages", "prompt", "input")


def load(path: str, spec: InstanceSpec) -> "PyFunc":
    notes = _version_notes(Path(path, "requirements.txt"))
    try:
        model = PyFunc(mlflow.pyfunc.load_model(path, suppress_warnings=True))
    except Exception as cause:
        if user_code.resource_lacking(cause):
            raise
        raise Error(". ".join([*notes, user_code.describe_failure(cause)])) from None
    model.notes += notes
    return model


def _version_notes(requirements: Path) -> list[str]:
    notes = []
    for package, saved in _PIN.findall(
        requirements.read_text(errors="replace") if requirements.is_file() else ""
    ):
        with contextlib.suppress(metadata.PackageNotFoundError):
            notes += version_notes(package, saved, metadata.version(package), "code/requirements.txt")
    return notes


class PyFunc(LibraryModel, TakesDocuments):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self._model, schema = model, model.metadata.get_input_schema()
        self._tensors = (
            {each.name or TABLE_INPUT: each for each in schema.inputs}
            if schema and schema.is_tensor_spec()
            else {}
        )
        self._columns = list(schema.inputs) if schema and not self._tensors else []
        self._kinds = [getattr(each.type, "name", "") for each in self._columns]
        self._classifier = _classifier_in(model)
        inner = _table_model_in(model)
        self._inner = None if schema else inner
        self._missing_words = inner.signatures[DEFAULT_SIGNATURE].missing_words if inner else {}
        names = [str(each.name) for each in self._columns if each.name is not None]
        self.csv_columns = names, any(kind not in _NUMBERS for kind in self._kinds)
        outputs = {"predictions": TensorSpec("float64", None)}
        text = [name for name, kind in zip(names, self._kinds, strict=False) if kind not in _NUMBERS]
        self.signatures = {}
        for key in (DEFAULT_SIGNATURE, *([] if self._classifier is None else [PROBABILITIES])):
            inputs = {name: _spec_of(each) for name, each in self._tensors.items()}
            as_table = tables.signature_of(key, names, len(self._columns) or -1, text, outputs)
            self.signatures[key] = Signature(key, inputs, outputs) if inputs else as_table
        if self._inner:
            known = self._inner.signatures[DEFAULT_SIGNATURE]
            self.csv_columns = (
                known.columns or (),
                any(each.dtype == "string" for each in known.inputs.values()),
            )

    def batching_obstacle(self, signature: str) -> str | None:
        return "an MLflow model takes whole requests"

    def answer(self, document: Any, signature: str) -> Any:
        request = document if isinstance(document, dict) else {"instances": document}
        if (signature := request.get("signature_name") or signature) not in self.signatures:
            raise InvalidArgument(f"The signature_name can be one of {', '.join(self.signatures)}")
        parameters, keys = request.get("params"), [each for each in tables.KEYS if each in request]
        if not keys and any(each in request for each in _CHAT_KEYS):
            return self._predict(DEFAULT_SIGNATURE, document, None)
        with self.calling():
            data = self._data(document, request if keys else {"instances": [request]})
        return {"predictions": self._predict(signature, data, parameters)}

    def run(self, signature: str, inputs: Tensors, deadline: float | None, outputs: Sequence[str]) -> Tensors:
        columns = {name: _as_lists(each) for name, each in inputs.items()}
        request = {"inputs": columns.get(TABLE_INPUT, columns), "signature_name": signature}
        result = self.answer(request, signature)["predictions"]
        if isinstance(result, pd.DataFrame | dict):
            return {str(name): to_tensor(list(values)) for name, values in result.items()}
        return {"predictions": to_tensor(result)}

    def _predict(self, signature: str, data: Any, parameters: Any) -> Any:
        with self.calling(MlflowException):
            if signature != PROBABILITIES:
                return self._model.predict(data, params=parameters)
            rows = self._classifier.predict_proba(data)
        return pd.DataFrame(
            {"classes": [self._classifier.classes_.tolist()] * len(rows), "probabilities": rows.tolist()}
        )

    def _data(self, document: Any, request: dict[str, Any]) -> Any:
        if isinstance(document, np.ndarray) and not self._columns:
            return document
        if self._tensors:
            return self._arrays(document, request)
        if isinstance(document, Table):
            return self._frame(document)
        value = request.get("inputs", request.get("instances"))
        if (
            not (self._columns or self._inner)
            and isinstance(value, list)
            and not any(isinstance(each, dict) for each in value)
        ):
            return np.array(value)  # MLflow's own server gives a model without a signature the same.
        return self._frame(
            tables.from_json(request if not isinstance(document, str) else {"instances": [document]})
        )

    def _arrays(self, document: Any, request: dict[str, Any]) -> Any:
        value = request.get("inputs", request.get("instances"))
        if isinstance(document, Table) or value is None:
            table = document if isinstance(document, Table) else tables.from_json(request)
            columns = [_exact(table, place, f"{place + 1}") for place in range(len(table.columns))]
            value = [list(row) for row in zip(*columns, strict=True)]
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {name: [each[name] for each in value] for name in self._tensors}
        if not isinstance(value, dict):
            value = dict.fromkeys(list(self._tensors)[:1], value)
        if missing := self._tensors.keys() - value.keys():
            raise InvalidArgument(f"Missing named input: {min(missing)}")
        arrays = {
            name: np.array(value[name], each.type)
            if each.type.kind in "OUS"
            else json_to_tensor(value[name], each.type.name, True)
            for name, each in self._tensors.items()
        }
        return arrays.get(TABLE_INPUT, arrays)

    def _frame(self, table: Table) -> Any:
        if self._inner:
            return self._inner.arrange(table)
        if not self._columns:
            names = table.names or range(len(table.columns))
            return pd.DataFrame({name: _inferred(table, place) for place, name in enumerate(names)})
        given = set(map(tables.folded, table.names or ()))
        wanted = [
            each
            for each in self._columns
            if each.required or not table.names or tables.folded(each.name) in given
        ]
        places = tables.find_columns(
            table, [str(each.name) for each in wanted if each.name is not None], len(wanted)
        )
        return pd.DataFrame(
            {
                index if each.name is None else each.name: _typed(
                    table, place, each, self._missing_words.get(each.name, tables.MISSING_WORDS)
                )
                for index, (each, place) in enumerate(zip(wanted, places, strict=True))
            }
        )


def _typed(table: Table, place: int, column: Any, missing_words: Collection[str]) -> Any:
    kind, values = getattr(column.type, "name", ""), list(table.columns[place])
    if kind not in _NUMBERS:
        values = _texts(values, missing_words) if table.read_numbers else values
        return _times(values, str(column.name)) if kind == "datetime" else pd.Series(values, dtype=object)
    numbers, dtype = tables.numbers(table, place, str(column.name)), column.type.to_numpy()
    if dtype.kind == "f" or np.isnan(numbers).any():
        return numbers.astype(dtype if dtype.kind == "f" else float)
    return json_to_tensor(_exact(table, place, str(column.name)), dtype.name, True)


def _times(values: list[Any], name: str) -> Any:
    """`01/02/2024` has two readings, and a number has no unit."""
    with contextlib.suppress(ValueError):
        if all(each is None or isinstance(each, str) for each in values):
            return pd.to_datetime(values, format="ISO8601")
    raise InvalidArgument(
        f"Column {name} must have times in ISO 8601, such as 2024-02-01T13:30, all in one zone"
    )


def _exact(table: Table, place: int, label: str) -> list[Any]:
    """A column's numbers. Integers stay so, because a float64 cannot hold every long one."""
    numbers, values = tables.numbers(table, place, label), table.columns[place]
    if all(isinstance(each, int) or (isinstance(each, str) and _INTEGER.fullmatch(each)) for each in values):
        return [int(each) if isinstance(each, str) else each for each in values]
    return list(numbers.tolist())


def _inferred(table: Table, place: int) -> Any:
    """A column of CSV is numbers if it can be, and no value would lose a leading zero."""
    values = list(table.columns[place])
    if not table.read_numbers:
        return values
    if not any(map(_LEADING_ZERO.match, values)):
        with contextlib.suppress(Error):
            return _exact(table, place, "")
    return _texts(values, tables.MISSING_WORDS)


def _texts(fields: list[str], missing_words: Collection[str]) -> list[str | None]:
    return [None if each in missing_words else each or None for each in fields]


def _table_model_in(model: Any) -> TableModel | None:
    """The library's own model knows its categories, and without a signature its columns too."""
    with contextlib.suppress(NotImplementedError, Error):
        if type(raw := model.get_raw_model()).__module__.startswith(("sklearn", "xgboost", "lightgbm")):
            from mms.instance.runtimes.sklearn import serve_any

            found = serve_any(raw)
            return found if found.signatures[DEFAULT_SIGNATURE].columns else None
    return None


def _classifier_in(model: Any) -> Any:
    with contextlib.suppress(NotImplementedError):
        raw = model.get_raw_model()
        if hasattr(raw, PROBABILITIES) and isinstance(getattr(raw, "classes_", None), np.ndarray):
            return raw
    return None


def _spec_of(tensor: Any) -> TensorSpec:
    return TensorSpec("string" if tensor.type.kind in "OUS" else tensor.type.name, tuple(tensor.shape))


def _as_lists(tensor: Any) -> Any:
    return (
        np.char.decode(tensor.astype(bytes), errors="replace").tolist()
        if tensor.dtype.hasobject
        else tensor.tolist()
    )
