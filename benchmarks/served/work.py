"""The computing that every Python handler does."""

import os
from collections.abc import Callable

Predict = Callable[[list[float]], list[float]]


def load(folder: str) -> Predict:
    """The model in the folder if there is one, else `x / 2 + 2` in Python."""
    for name, load_library in _LIBRARIES.items():
        if os.path.exists(file := os.path.join(folder, name)):
            return load_library(file)
    path = os.path.join(folder, "saved_model")
    if not os.path.exists(path):
        return lambda values: [value / 2 + 2 for value in values]

    import tensorflow as tf

    # Thread pools only slow so small a graph.
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    model = tf.saved_model.load(path)

    def predict(values: list[float]) -> list[float]:
        concrete_function = model.signatures["serving_default"]
        result: list[float] = concrete_function(x=tf.constant(values, tf.float32))["y"].numpy().tolist()
        return result

    return predict


def _load_sklearn(file: str) -> Predict:
    import joblib

    model = joblib.load(file)
    return lambda values: list(model.predict([values]).tolist())


def _load_xgboost(file: str) -> Predict:
    import numpy as np
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=file)
    return lambda values: list(booster.inplace_predict(np.array([values])).tolist())


def _load_torch(file: str) -> Predict:
    import torch

    module = torch.jit.load(file)
    return lambda values: list(module(torch.tensor([values])).tolist())


def _load_pipeline(folder: str) -> Predict:
    from transformers import pipeline

    classify = pipeline("text-classification", folder)
    return lambda codes: [classify(bytes(map(int, codes)).decode())[0]["score"]]


_LIBRARIES = {
    "model.joblib": _load_sklearn,
    "model.ubj": _load_xgboost,
    "model.pt": _load_torch,
    "model": _load_pipeline,
}
