"""The script that stands in for SageMaker's built-in XGBoost algorithm."""

import json
import pickle
from pathlib import Path
from typing import Any

from mms.core.errors import BadRequest, UnsupportedMediaType
from mms.instance.conventions.model_fn import codecs, defaults
from mms.instance.conventions.model_fn.toolkits import FlaskResponse
from mms.ipc.messages import JSON
from mms.payloads import media

_NOT_MODELS = (".py", ".toml", ".txt", ".md")
_VOTING = ("multi:softmax", "binary:hinge")


def model_fn(model_dir: str) -> list[Any]:
    """Training with cross-validation writes several files."""
    files = (each for each in sorted(Path(model_dir).iterdir()) if each.is_file())
    return [_load(each) for each in files if each.suffix not in _NOT_MODELS and not each.name.startswith(".")]


def _load(file: Path) -> Any:
    import xgboost

    data = file.read_bytes()
    if data.startswith(pickle.PROTO):
        return pickle.loads(data)
    return xgboost.Booster(model_file=bytearray(data))


def transform_fn(boosters: list[Any], body: Any, content_type: str, accept: str) -> Any:
    import numpy as np
    import xgboost

    if not body:
        return FlaskResponse(status=204)
    kind, functions = (
        codecs.choose(accept, (media.CSV, JSON, media.JSON_LINES)),
        defaults.XGBoost(boosters[0]),
    )
    try:
        data = functions.read(body, content_type)
    except BadRequest as error:
        raise UnsupportedMediaType(error.message) from None
    functions.require_width(data, content_type)
    try:
        results = np.stack([functions.predict_fn(data, each) for each in boosters])
    except xgboost.core.XGBoostError as error:
        raise BadRequest(f"The prediction failed: {error}") from None
    scores = results[0] if len(boosters) == 1 else _combined(results, boosters[0])
    if kind == media.CSV:
        return codecs.encode(scores.tolist(), kind), kind
    rows = [{"score": each} for each in scores.tolist()]
    return {"predictions": rows} if kind == JSON else "".join(f"{json.dumps(each)}\n" for each in rows), kind


def _combined(results: Any, booster: Any) -> Any:
    import numpy as np

    if json.loads(booster.save_config())["learner"]["objective"]["name"] not in _VOTING:
        return results.mean(axis=0)
    return np.array([np.bincount(votes).argmax() for votes in results.T.astype(int)], float)
