"""`python -m benchmarks.build_model NAME FOLDER` saves a model, and TensorFlow's answer to a sample."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.models import Array, python_model


def _random(*shape: int) -> Array:
    return np.random.default_rng(0).random(shape, np.float32)


def _save_function(path: str, module: Any, function: Callable[[Any], Any], x: Array) -> Array:
    spec = tf.TensorSpec([None, *x.shape[1:]], name="x")
    serve = tf.function(lambda x: {"y": function(x)}, input_signature=[spec])
    tf.saved_model.save(module, path, signatures=serve)
    return x


def _save_keras(path: str, model: Any, x: Array) -> Array:
    model.export(path, input_signature=[tf.TensorSpec([None, *x.shape[1:]], name="x")], verbose=False)
    return x


def small(path: str) -> Array:
    module = tf.Module()
    module.a, module.b = tf.Variable(0.5), tf.Variable(2.0)
    return _save_function(path, module, lambda x: module.a * x + module.b, python_model().x)


def row_sums(path: str) -> Array:
    """Next to no computing, so that the payload is the cost. The sample is about as large as an image."""
    return _save_function(path, tf.Module(), lambda x: tf.reduce_sum(x, axis=1), _random(1500, 100))


def column_sum(path: str) -> Array:
    """Many short rows and a reply of one value, so that the cost of a row is not hidden."""
    digits = np.floor(_random(1_000_000) * 10)
    return _save_function(path, tf.Module(), lambda x: tf.reduce_sum(x, keepdims=True), digits)


def dense(path: str) -> Array:
    """One row is bound by reading 34 MB of weights, which a batch reads only once."""
    hidden = [keras.layers.Dense(2048, activation="relu") for _ in range(3)]
    model = keras.Sequential([keras.Input([64]), *hidden, keras.layers.Dense(10)])
    return _save_keras(path, model, _random(1, 64))


def resnet(path: str) -> Array:
    # The softmax of random weights is nearly flat, and would hide a wrong answer.
    model = keras.applications.ResNet50(weights=None, classifier_activation=None)
    return _save_keras(path, model, _random(1, 224, 224, 3))


# Each saves a SavedModel and returns a sample input.
BUILDERS = {each.__name__: each for each in (small, row_sums, column_sum, dense, resnet)}


def main(name: str, folder: str) -> None:
    keras.utils.set_random_seed(0)
    path = str(Path(folder, "1"))
    x = BUILDERS[name](path)
    loaded = tf.saved_model.load(path)
    (y,) = loaded.signatures["serving_default"](x=tf.constant(x)).values()
    np.savez(Path(folder, "sample.npz"), x=x, y=y.numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
