"""LightGBM's own files, and its pickled estimators."""

import functools
import re
import warnings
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
    booster = model if isinstance(model, lightgbm.Booster) else model.booster_
    features = _features(booster)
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


def _features(booster: Any) -> Features:
    names, known = booster.feature_name(), booster.pandas_categorical or []
    if not known:
        return Features(() if all(map(_DEFAULT_NAME.fullmatch, names)) else names, len(names))
    places = booster.params.get("categorical_feature") or booster.params.get("categorical_column") or ()
    if len(places) != len(known):
        raise Error("the file does not say which columns its categories belong to; serve it with a handler")
    categories = {names[place]: values for place, values in zip(sorted(places), known, strict=True)}
    text = [name for name, values in categories.items() if has_text(values)]
    return Features(names, len(names), text, categories=categories)
