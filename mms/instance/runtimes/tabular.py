"""A model that takes a table, whichever library made it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mms.core.errors import Error, InvalidArgument
from mms.core.signature import DEFAULT_SIGNATURE, MISSING_TEXT, TABLE_INPUT, Tensor, Tensors, TensorSpec
from mms.instance.runtimes.library import LibraryModel, dtype_of, to_tensor
from mms.tensors import tables

PROBABILITIES = "predict_proba"


@dataclass
class Features:
    """What a model knows of its columns."""

    names: Sequence[str] = ()
    width: int = -1
    text: Collection[str] = ()
    free_text: Collection[str] = ()  # In these, an empty text is not a missing value.
    categories: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # These need pandas' own type.
    needs_frame: bool = False
    fitted: Mapping[str, Collection[Any]] = field(default_factory=dict)  # Its encoders know these values.
    with_unused: Sequence[str] = ()  # These are all the columns that it was fitted on, if it drops some.
    needs_records: bool = False
    strict_categories: Collection[str] = ()  # In these, an unknown value is an error, and not missing.


class TableModel(LibraryModel):
    """`methods` are its signatures, and the first is the default. `classes` are those of a classifier."""

    def __init__(
        self,
        features: Features,
        methods: Mapping[str, Callable[[Any], Any]],
        classes: Any = None,
        predicts_classes: bool = True,
    ) -> None:
        super().__init__()
        self._predicts_classes = predicts_classes
        self._features = features
        self._methods = {DEFAULT_SIGNATURE: next(iter(methods.values())), **methods}
        self._classes = None if classes is None else to_tensor(classes)
        self._pandas = _import_pandas() if features.needs_frame or features.categories else None
        known = {**features.categories, **features.fitted}
        missing = {
            name: tables.MISSING_WORDS.difference(known.get(name, ()))
            for name in features.text
            if name not in features.free_text
        }
        self._stand_ins = {
            name: _stand_ins(known.get(name, ()), name in features.free_text) for name in features.text
        }
        self.signatures = {
            name: replace(
                tables.signature_of(name, features.names, features.width, features.text, self._outputs(name)),
                missing_words=missing,
                fitted_columns=tuple(features.with_unused),
            )
            for name in self._methods
        }

    def arrange(self, table: tables.Table) -> Any:
        """The array or the frame that its library would be given."""
        signature = self.signatures[DEFAULT_SIGNATURE]
        return self._table(tables.to_tensors(table, signature), signature.inputs)

    def run(self, signature: str, inputs: Tensors, deadline: float | None, outputs: Sequence[str]) -> Tensors:
        table = self._table(inputs, self.signatures[signature].inputs)
        with self.calling():
            given = self._methods[signature](table)
            if type(given) is list and given and type(given[0]) is dict:  # Each key becomes an output.
                return {str(key): to_tensor([each[key] for each in given]) for key in given[0]}
            result = to_tensor(given)
        if signature != PROBABILITIES or self._classes is None:
            return {"predictions": result}
        both = {"classes": np.tile(self._classes, (len(result), 1)), "probabilities": result}
        return {name: both[name] for name in outputs}

    def _outputs(self, signature: str) -> dict[str, TensorSpec]:
        is_numeric = signature == "transform" or (signature != PROBABILITIES and not self._predicts_classes)
        if self._classes is None or is_numeric:
            return {"predictions": TensorSpec("float64", None)}
        if signature != PROBABILITIES:
            return {"predictions": TensorSpec(dtype_of(self._classes), None)}
        shape = (-1, len(self._classes))
        return {
            "classes": TensorSpec(dtype_of(self._classes), shape),
            "probabilities": TensorSpec("float64", shape),
        }

    def _table(self, inputs: Tensors, specs: Mapping[str, TensorSpec]) -> Any:
        features = self._features
        for name, spec in specs.items():
            given, shape = inputs[name], spec.shape or ()
            is_right_width = given.ndim == len(shape) and (shape[-1] in (-1, given.shape[-1]))
            if not is_right_width or given.dtype.hasobject != (spec.dtype == "string"):
                raise InvalidArgument(
                    f"Input {name} must be {spec}, not {dtype_of(given)} {list(given.shape)}"
                )
        if features.text:
            columns = {name: self._column(name, inputs[name]) for name in features.names}
        elif features.categories or features.needs_records:
            columns = dict(zip(features.names, inputs[TABLE_INPUT].T, strict=True))
        else:
            matrix = inputs[TABLE_INPUT].astype(np.float64)  # It is copied, because a model may write to it.
            return (
                self._pandas.DataFrame(matrix, columns=features.names, copy=False) if self._pandas else matrix
            )
        if len(set(map(len, columns.values()))) > 1:
            raise InvalidArgument("The columns must have the same length")
        if features.needs_records:
            records = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
            # Only NaN differs from itself, and a record leaves it out.
            return [{name: value for name, value in each if value == value} for each in records]
        if not self._pandas:
            is_lone_text = list(features.free_text) == [TABLE_INPUT]
            return columns[TABLE_INPUT].tolist() if is_lone_text else np.column_stack(list(columns.values()))
        for name in features.categories:
            columns[name] = self._categorical(name, columns[name])
        for name, stand_ins in self._stand_ins.items():
            if stand_ins[MISSING_TEXT] is None:  # pandas' own type for text would make it NaN.
                columns[name] = self._pandas.Series(columns[name], dtype=object)
        return self._pandas.DataFrame(columns)

    def _categorical(self, name: str, values: Tensor) -> Any:
        pd, known, is_text = _import_pandas(), self._features.categories[name], name in self._features.text
        codes = pd.Index(known, None if is_text else np.float64).get_indexer(values)
        if name in self._features.strict_categories and (unknown := (codes < 0) & pd.notna(values)).any():
            raise InvalidArgument(
                f"Column {name} has {values[unknown].tolist()[0]!r:.80}, which is not one of the model's"
                f" categories: {list(known)!s:.200}. If a step of its pipeline changes them, add a handler"
            )
        return pd.Categorical.from_codes(codes, known)  # One that is unknown is missing.

    def _column(self, name: str, tensor: Tensor) -> Tensor:
        if name not in self._features.text:
            return tensor
        stand_ins = self._stand_ins[name]
        texts = (stand_ins[each] if each in stand_ins else each.decode(errors="replace") for each in tensor)
        return np.fromiter(texts, object, len(tensor))


def _stand_ins(fitted: Collection[Any], is_free_text: bool) -> dict[bytes, Any]:
    """What the model gets for a missing text and for an empty one. Either may be a category of its own."""
    missing = "" if is_free_text else None if any(each is None for each in fitted) else math.nan
    return {MISSING_TEXT: missing, b"": "" if any(each == "" for each in fitted) else missing}


def by_class(predict: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
    """A booster of two classes gives only the probability of the second."""

    def probabilities(table: Any) -> Tensor:
        result = predict(table)
        return np.column_stack([1 - result, result]) if result.ndim == 1 else result

    return probabilities


def has_text(values: Any) -> bool:
    return any(isinstance(each, str) for each in values)


def _import_pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise Error("this model takes named columns, and needs pandas: pip install pandas") from None
    return pandas
