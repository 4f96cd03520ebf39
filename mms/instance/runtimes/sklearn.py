"""scikit-learn's estimators, and any other pickled object with a `predict`."""

import importlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import sklearn

from mms.core.errors import Error
from mms.core.signature import TABLE_INPUT
from mms.instance import user_code
from mms.instance.runtimes.library import version_notes
from mms.instance.runtimes.tabular import PROBABILITIES, Features, TableModel, has_text
from mms.ipc.plan import InstanceSpec

_METHODS = ("predict", PROBABILITIES, "transform")
_BOOSTERS = {"xgboost": "mms.instance.runtimes.xgboost", "lightgbm": "mms.instance.runtimes.lightgbm"}
_SAVED_VERSION = re.compile(rb"_sklearn_version.{1,8}?([0-9]+\.[0-9]+[\w.]*)", re.DOTALL)


def load(path: str, spec: InstanceSpec) -> TableModel:
    estimator, saved = _read(Path(path))
    model = serve_any(estimator)
    model.notes += version_notes("scikit-learn", saved, sklearn.__version__)
    if "xgboost" in sys.modules and any(_package(each) == "xgboost" for each in _parts(estimator)):
        model.notes += importlib.import_module(_BOOSTERS["xgboost"]).notes_on(Path(path).read_bytes())
    return model


def serve_any(estimator: Any) -> TableModel:
    booster = _BOOSTERS.get(_package(estimator))
    model: TableModel = importlib.import_module(booster).serve(estimator) if booster else serve(estimator)
    return model


def _package(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0]


def serve(estimator: Any) -> TableModel:
    if not (methods := {name: getattr(estimator, name) for name in _METHODS if hasattr(estimator, name)}):
        raise Error(
            f"the file holds a {type(estimator).__name__}, which has no predict. Save the model itself"
        )
    if isinstance(estimator, sklearn.base.BaseEstimator) and type(estimator).__module__.startswith("sklearn"):
        with warnings.catch_warnings(action="ignore"):
            _require_fitted(estimator)
    threads = os.environ.get("OMP_NUM_THREADS", "")  # This is the instance's share of the CPUs.
    for name, value in {"n_jobs": int(threads) if threads.isdecimal() else 1, "verbose": 0}.items():
        for each in _parts(estimator):
            if _package(each) == "sklearn" and getattr(each, name, None):
                setattr(each, name, value)
    classes = getattr(estimator, "classes_", None)
    if isinstance(classes, list) and classes and isinstance(classes[0], np.ndarray):
        methods.pop(PROBABILITIES, None)  # With several targets, its result has no rows.
    if not isinstance(classes, np.ndarray):
        classes = None
    return TableModel(_features(estimator), methods, classes)


def _read(file: Path) -> tuple[Any, str | None]:
    """The object, and the version of scikit-learn that saved it, if that is another."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return _unpickle(file), _saved_version(caught)
        except Exception as cause:
            if user_code.resource_lacking(cause):
                raise
            found = _SAVED_VERSION.search(file.read_bytes())
            saved = _saved_version(caught) or (found[1].decode() if found else None)
            advice = "".join(
                f"{each}. " for each in version_notes("scikit-learn", saved, sklearn.__version__)
            )
            raise Error(
                f"{advice}{file.name} cannot be loaded: {user_code.describe_failure(cause)}"
            ) from None


def _unpickle(file: Path) -> Any:
    if file.suffix != ".skops":
        return joblib.load(file)
    try:
        import skops.io
    except ImportError:
        raise Error("a .skops file needs skops: pip install 'mms-server[sklearn]'") from None
    # Whoever may load a model may run code, so its types are trusted as a pickle's are.
    return skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))


def _saved_version(caught: list[warnings.WarningMessage]) -> str | None:
    return next(
        filter(None, (getattr(each.message, "original_sklearn_version", None) for each in caught)), None
    )


def _require_fitted(estimator: Any) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError:
        if hasattr(estimator, "predict") and not hasattr(estimator, "steps"):
            raise Error(f"the {type(estimator).__name__} in the file has not been fitted") from None


def _parts(estimator: Any) -> Iterator[Any]:
    yield estimator
    inner = [getattr(estimator, "best_estimator_", None)]
    inner += [each[1] for name in ("steps", "transformers_") for each in getattr(estimator, name, ())]
    for each in inner:
        if each is not None:
            yield from _parts(each)


def _features(estimator: Any) -> Features:
    """Only the fitted steps show which columns are text, and that decides how `01234` is read."""
    names = [str(each) for each in getattr(estimator, "feature_names_in_", ())]
    width = int(getattr(estimator, "n_features_in_", -1))
    labels = names or [f"x{place}" for place in range(width)]
    kinds = {name: known for name, known in _text_columns(estimator, labels or [TABLE_INPUT]) if name}
    unused = _unused_columns(estimator, labels) if names else []
    if unused:  # The model was fitted beside them, but does not need them.
        labels = names = [each for each in names if each not in unused]
        width = len(names)
    if not kinds:
        return Features(names, width, needs_frame=bool(names))
    free_text = [name for name, known in kinds.items() if known is None]
    fitted = {name: known for name, known in kinds.items() if known is not None}
    return Features(labels or [TABLE_INPUT], width, kinds, free_text, needs_frame=bool(names), fitted=fitted)


def _unused_columns(estimator: Any, columns: list[str]) -> list[str]:
    first = getattr(estimator, "best_estimator_", estimator)
    while hasattr(first, "steps"):
        first = first.steps[0][1]
    if not hasattr(first, "transformers_"):
        return []
    read = (
        first._transformer_to_input_indices[name] for name, each, _ in first.transformers_ if each != "drop"
    )
    used = {place for places in read for place in places}
    return [name for place, name in enumerate(columns) if place not in used]


def _text_columns(step: Any, columns: list[str]) -> Iterator[tuple[str, Any]]:
    """Each column that the step takes as text, with its categories, or None for free text.

    A column that an earlier step has computed has an empty name.
    """
    step = getattr(step, "best_estimator_", step)
    if hasattr(step, "steps"):
        for _, each in step.steps:
            yield from _text_columns(each, columns)
            if not any(columns := _columns_after(each, columns)):
                return
    elif hasattr(step, "transformers_"):
        for name, each, _ in step.transformers_:
            places = step._transformer_to_input_indices.get(name, ())
            yield from _text_columns(each, [columns[place] for place in places])
    elif hasattr(step, "transformer_list") or hasattr(step, "named_estimators_"):
        inner = getattr(step, "transformer_list", None) or step.named_estimators_.items()
        yield from (found for _, each in inner for found in _text_columns(each, columns))
    elif hasattr(step, "calibrated_classifiers_"):
        yield from _text_columns(step.calibrated_classifiers_[0].estimator, columns)
    elif hasattr(step, "build_analyzer"):
        yield from ((name, None) for name in columns)
    elif hasattr(step, "_preprocessor"):  # Histogram boosting encodes its categories with this.
        yield from _text_columns(step._preprocessor, columns)
    elif len(known := getattr(step, "categories_", ())) == len(columns):
        yield from ((name, values) for name, values in zip(columns, known, strict=True) if has_text(values))
    else:  # A wrapper, such as MultiOutputRegressor, gives its input to the pipeline in it.
        held = (
            each[0] if type(each) is list and each else each
            for each in getattr(step, "__dict__", {}).values()
        )
        for each in held:
            if hasattr(each, "steps") and getattr(each, "n_features_in_", 0) == len(columns):
                yield from _text_columns(each, columns)


def _columns_after(step: Any, columns: list[str]) -> list[str]:
    """The columns that the next step sees. An imputer keeps them all, and an encoder none."""
    if hasattr(step, "transformers_"):
        after = [""] * max(each.stop for each in step.output_indices_.values())
        for name, each, _ in step.transformers_:
            given = [columns[place] for place in step._transformer_to_input_indices.get(name, ())]
            span = step.output_indices_[name]
            if len(kept := _columns_after(each, given)) == span.stop - span.start:
                after[span] = kept
        return after
    try:
        return columns if len(step.get_feature_names_out()) == len(columns) else []
    except (AttributeError, ValueError):
        return columns
