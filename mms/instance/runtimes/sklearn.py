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
from mms.instance import user_code
from mms.instance.runtimes import precision
from mms.instance.runtimes.library import version_notes
from mms.instance.runtimes.sklearn_categories import BOOSTERS, package_of
from mms.instance.runtimes.sklearn_columns import features_of
from mms.instance.runtimes.tabular import PROBABILITIES, TableModel
from mms.ipc.plan import InstanceSpec

_METHODS = ("predict", PROBABILITIES, "transform")
_SAVED_VERSION = re.compile(rb"_sklearn_version.{1,8}?([0-9]+\.[0-9]+[\w.]*)", re.DOTALL)


def load(path: str, spec: InstanceSpec) -> TableModel:
    estimator, saved = _read(Path(path))
    model = serve_any(estimator)
    model.notes += version_notes("scikit-learn", saved, sklearn.__version__)
    if "xgboost" in sys.modules and any(package_of(each) == "xgboost" for each in _parts(estimator)):
        model.notes += importlib.import_module(BOOSTERS["xgboost"]).notes_on(Path(path).read_bytes())
    return model


def serve_any(estimator: Any) -> TableModel:
    booster = BOOSTERS.get(package_of(estimator))
    model: TableModel = importlib.import_module(booster).serve(estimator) if booster else serve(estimator)
    return model


def serve(estimator: Any) -> TableModel:
    methods = {name: precision.method_of(estimator, name) for name in _METHODS if hasattr(estimator, name)}
    if not methods:
        raise Error(
            f"the file holds a {type(estimator).__name__}, which has no predict. Save the model itself"
        )
    with warnings.catch_warnings(action="ignore"):
        _require_fitted(estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator)
    threads = os.environ.get("OMP_NUM_THREADS", "")  # This is the instance's share of the CPUs.
    for name, value in {"n_jobs": int(threads) if threads.isdecimal() else 1, "verbose": 0}.items():
        for each in _parts(estimator):
            if package_of(each) == "sklearn" and getattr(each, name, None):
                setattr(each, name, value)
    classes = getattr(estimator, "classes_", None)
    if isinstance(classes, list) and classes and isinstance(classes[0], np.ndarray):
        methods.pop(PROBABILITIES, None)  # With several targets, its result has no rows.
    if not isinstance(classes, np.ndarray):
        classes = None
    return TableModel(features_of(estimator), methods, classes)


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

    is_known = package_of(estimator) in ("sklearn", *BOOSTERS) and isinstance(
        estimator, sklearn.base.BaseEstimator
    )
    if is_known and hasattr(estimator, "predict"):  # A transformer may need no fitting.
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise Error(f"the {type(estimator).__name__} in the file has not been fitted") from None


def _parts(estimator: Any) -> Iterator[Any]:
    yield estimator
    inner = [getattr(estimator, "best_estimator_", None)]
    inner += [each[1] for name in ("steps", "transformers_") for each in getattr(estimator, name, ())]
    for each in inner:
        if each is not None:
            yield from _parts(each)
