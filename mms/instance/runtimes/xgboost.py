"""XGBoost's own files. A model that scikit-learn's interface saved answers as that does."""

import functools
import itertools
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from mms.core.errors import Error
from mms.instance.runtimes.library import version_notes
from mms.instance.runtimes.tabular import PROBABILITIES, Features, TableModel, by_class, has_text
from mms.ipc.plan import InstanceSpec

_WRAPPERS = {"classifier": "XGBClassifier", "regressor": "XGBRegressor", "ranker": "XGBRanker"}
# The version is the last thing in the file, as JSON or as UBJSON.
_VERSIONS = (rb'"version":\s*\[\s*(\d+),\s*(\d+),\s*(\d+)\s*\]', rb"(?s)version\[#L\0{7}\x03i(.)i(.)i(.)")


def load(path: str, spec: InstanceSpec) -> TableModel:
    content = bytearray(Path(path).read_bytes())
    notes = notes_on(bytes(content[-100:]))
    try:
        model = xgboost.Booster(model_file=content)
        if name := _WRAPPERS.get(json.loads(model.attr("scikit_learn") or "{}").get("_estimator_type")):
            (model := getattr(xgboost, name)()).load_model(content)
    except (ValueError, ImportError) as error:
        cause = str(error).partition("Stack trace")[0].strip()
        raise Error(". ".join([*notes, f"XGBoost cannot load {Path(path).name}: {cause}"])) from None
    served = serve(model)
    served.notes += notes
    return served


def notes_on(saved: bytes) -> list[str]:
    """`saved` has the end of a model's file, as a pickle does too."""
    return version_notes("xgboost", _saved_version(saved), xgboost.__version__)


def serve(model: Any) -> TableModel:
    """`model` is a Booster, or one of XGBoost's estimators."""
    booster = _booster_of(model)
    booster.set_param("nthread", 0)  # It then follows the instance's OpenMP pool.
    features, learner = features_of(booster), json.loads(booster.save_config())["learner"]
    objective = learner["objective"]["name"]
    has_one_target = int(learner["learner_model_param"].get("num_target", 1)) == 1
    # The columns are in the model's order by now, and an array has no names to check.
    if booster is not model:
        model.n_jobs = None
        names = [each for each in ("predict", PROBABILITIES)[: 1 + has_one_target] if hasattr(model, each)]
        methods = {name: functools.partial(getattr(model, name), validate_features=False) for name in names}
        return TableModel(features, methods, getattr(model, "classes_", None))

    def predict(table: Any) -> Any:
        if learner["gradient_booster"]["name"] == "gblinear":
            return booster.predict(xgboost.DMatrix(table), validate_features=False)
        return booster.inplace_predict(table, validate_features=False)

    if objective not in ("binary:logistic", "multi:softprob") or not has_one_target:
        return TableModel(features, {"predict": predict})
    classes = np.arange(max(int(learner["learner_model_param"]["num_class"]), 2))
    return TableModel(
        features, {"predict": predict, PROBABILITIES: by_class(predict)}, classes, predicts_classes=False
    )


def _booster_of(model: Any) -> Any:
    return model if isinstance(model, xgboost.Booster) else model.get_booster()


def features_of(model: Any) -> Features:
    booster = _booster_of(model)
    names, categories = booster.feature_names or [], {}
    if names and "c" in (booster.feature_types or ()):
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        # Before 3.1 a file has no categories, and the model takes their codes.
        stored = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", ())
        categories = {
            name: _values(name, each) for name, each in zip(names, stored, strict=False) if each["values"]
        }
    text = [name for name, values in categories.items() if has_text(values)]
    return Features(names, booster.num_features(), text, categories=categories)


def _values(name: str, stored: dict[str, Any]) -> list[Any]:
    if "offsets" not in stored:
        return list(stored["values"])
    data = bytes(each % 256 for each in stored["values"])
    if not data.isascii():  # It counts characters where it cuts bytes, so the last categories are lost.
        raise Error(
            f"XGBoost has not saved the categories of column {name} whole, because some are not ASCII."
            " Train it on codes for them, or serve it with a handler that knows them"
        )
    return [data[start:end].decode() for start, end in itertools.pairwise(stored["offsets"])]


def _saved_version(end: bytes) -> str | None:
    if found := re.search(_VERSIONS[0], end):
        return b".".join(found.groups()).decode()
    found = re.search(_VERSIONS[1], end)
    return ".".join(str(ord(each)) for each in found.groups()) if found else None
