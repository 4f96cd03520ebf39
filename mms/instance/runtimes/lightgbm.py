"""LightGBM's own files, and its pickled estimators."""

import functools
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from mms.core.errors import Error
from mms.instance.runtimes.tabular import PROBABILITIES, Features, TableModel, by_class, has_text
from mms.ipc.plan import InstanceSpec

_DEFAULT_NAME = re.compile(r"Column_[0-9]+")
_CLASSIFIERS = ("binary", "multiclass", "multiclassova")


def load(path: str, spec: InstanceSpec) -> TableModel:
    try:
        return serve(lightgbm.Booster(model_str=Path(path).read_text()))
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise Error(f"LightGBM {lightgbm.__version__} cannot load {Path(path).name}: {error}") from None


def serve(model: Any) -> TableModel:
    """`model` is a Booster, or one of LightGBM's estimators."""
    booster, features = _booster_of(model), features_of(model)
    # With 0 threads it follows the instance's OpenMP pool, and not the host that trained it.
    predict = functools.partial(model.predict, num_threads=0)
    if booster is not model:
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        methods = {"predict": predict}
        if hasattr(model, PROBABILITIES):
            methods[PROBABILITIES] = functools.partial(model.predict_proba, num_threads=0)
        return TableModel(features, methods, getattr(model, "classes_", None))
    if booster.params.get("objective") not in _CLASSIFIERS:
        return TableModel(features, {"predict": predict})
    classes = np.arange(max(booster.num_model_per_iteration(), 2))
    return TableModel(
        features, {"predict": predict, PROBABILITIES: by_class(predict)}, classes, predicts_classes=False
    )


def _booster_of(model: Any) -> Any:
    return model if isinstance(model, lightgbm.Booster) else model.booster_


def features_of(model: Any) -> Features:
    booster = _booster_of(model)
    names, known = booster.feature_name(), booster.pandas_categorical or []
    if not known:
        return Features(() if all(map(_DEFAULT_NAME.fullmatch, names)) else names, len(names))
    categories = {names[place]: values for place, values in zip(_places(booster, known), known, strict=True)}
    text = [name for name, values in categories.items() if has_text(values)]
    return Features(names, len(names), text, categories=categories)


def _places(booster: Any, known: list[list[Any]]) -> Sequence[int]:
    """The columns of pandas' categories. The file has these in order, but without their columns' names."""
    declared = sorted(
        booster.params.get("categorical_feature") or booster.params.get("categorical_column") or ()
    )
    seen = (
        booster.model_to_string(num_iteration=1).partition("\nfeature_infos=")[2].partition("\n")[0].split()
    )

    def fits(place: int, values: list[Any]) -> bool:
        """A column lists its codes or has the ends of its range, or `none` if the trees cannot use it."""
        if seen[place] == "none":
            return True
        codes = [float(each) for each in seen[place].strip("[]").split(":")]
        return all(each.is_integer() and -1 <= each < len(values) for each in codes)

    if len(declared) == len(known) and all(map(fits, declared, known)):
        return declared
    # The choice is certain if the earliest columns that fit are also the latest.
    earliest = _first_fits(range(len(seen)), known, fits)
    if (
        len(earliest) == len(known)
        and earliest == _first_fits(range(len(seen))[::-1], known[::-1], fits)[::-1]
    ):
        return earliest
    raise Error("the file does not say which columns its categories belong to; serve it with a handler")


def _first_fits(places: range, known: list[list[Any]], fits: Callable[[int, list[Any]], bool]) -> list[int]:
    found: list[int] = []
    for place in places:
        if len(found) < len(known) and fits(place, known[len(found)]):
            found.append(place)
    return found
