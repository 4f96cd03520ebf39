"""Exports the tests' SavedModels with real TensorFlow: `python export_models.py small|resnet50 FOLDER`.

Unless said otherwise, a model's input is `x` and its output is `y`.
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2


def save(folder, function, dtype=tf.float32, shape=None, *, signatures=None, **resources):
    module = tf.Module()
    module.resources = resources
    default = tf.function(lambda x: {"y": function(x)}, input_signature=[tf.TensorSpec(shape, dtype, "x")])
    tf.saved_model.save(module, str(folder), {"serving_default": default, **(signatures or {})})


def save_half(folder):
    """x / 2 + 2. The signatures `regress` and `classify` read the float feature `x`."""
    slope, offset = tf.Variable(0.5), tf.Variable(2.0)
    examples = [tf.TensorSpec([None], tf.string, "inputs")]

    def half(x):
        return x * slope + offset

    @tf.function(input_signature=examples)
    def regress(inputs):
        features = tf.io.parse_example(inputs, {"x": tf.io.FixedLenFeature([1], tf.float32)})
        return {"outputs": half(features["x"])}

    @tf.function(input_signature=examples)
    def classify(inputs):
        scores = regress(inputs)["outputs"]
        return {"classes": tf.fill(tf.shape(scores), "half"), "scores": scores}

    save(folder, half, signatures={"regress": regress, "classify": classify}, slope=slope, offset=offset)


def save_two(folder):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32, name) for name in "ab"])
    def two(a, b):
        return {"sum": a + b, "diff": a - b}

    tf.saved_model.save(tf.Module(), str(folder), two)


def save_lookup(folder):
    """apple, banana and cherry become 0, 1 and 2, and any other word -1."""
    with tempfile.TemporaryDirectory() as scratch:
        words = Path(scratch, "words.txt")
        words.write_text("apple\nbanana\ncherry\n")
        column = tf.lookup.TextFileIndex
        lines = tf.lookup.TextFileInitializer(
            str(words), tf.string, column.WHOLE_LINE, tf.int64, column.LINE_NUMBER
        )
        table = tf.lookup.StaticHashTable(lines, -1)
        save(folder, table.lookup, tf.string, [None], table=table)


def slow(x):
    """Its input, after enough work that requests queue."""
    # The work depends on the input and feeds the output, so that no optimiser can remove it.
    matrix = tf.fill([512, 512], tf.cast(tf.size(x), tf.float32))
    return x + tf.cast(tf.reduce_min(tf.matmul(matrix, matrix)) < 0, tf.float32)


def spin(x):
    """Loop as often as the largest element says, and put that count in every element."""
    count = tf.reduce_max(x)
    (done,) = tf.while_loop(lambda i: i < count, lambda i: (i + 1,), (tf.constant(0, tf.int64),))
    return tf.fill(tf.shape(x), done)


def save_tf1(folder):
    """3x + 1 on [n], with a reference variable, as TensorFlow 1 wrote it."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None], "x")
        y = x * v1.get_variable("slope", initializer=3.0, use_resource=False) + 1
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()


def random_images(count, side):
    return np.random.default_rng(0).random((count, side, side, 3), np.float32)


def save_keras(folder, model, images):
    """Export a model, with an input and TensorFlow's own output for it beside the version folder."""
    model.export(str(folder), verbose=False)
    loaded = tf.saved_model.load(str(folder))
    (output,) = loaded.signatures["serving_default"](tf.constant(images)).values()
    np.save(folder.parent / "input.npy", images)
    np.save(folder.parent / "output.npy", output.numpy())
    return output.numpy()


def save_conv(folder):
    x = keras.Input((8, 8, 3), name="x")
    features = keras.layers.Flatten()(keras.layers.Conv2D(4, 3, activation="relu")(x))
    save_keras(folder, keras.Model(x, keras.layers.Dense(5)(features)), random_images(2, 8))


def save_untracked(folder):
    tf.saved_model.save(keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]), str(folder))


def save_memory(folder):
    """`swap` stores its input and returns the one before; `peek` reads it; `huge` cannot be allocated."""
    module = tf.Module()
    module.value = tf.Variable([0.0], shape=[None])
    floats = [tf.TensorSpec([None], tf.float32, "x")]

    @tf.function(input_signature=floats)
    def swap(x):
        before = module.value.read_value()
        module.value.assign(x)
        return {"y": before}

    peek = tf.function(lambda: {"y": module.value.read_value()}, input_signature=[])
    huge = tf.function(lambda x: {"y": tf.fill([2**30, tf.size(x) * 2**20], x[0])}, input_signature=floats)
    tf.saved_model.save(module, str(folder), {"swap": swap, "peek": peek, "huge": huge})


def save_warm_up_file(path):
    """Two requests to `swap`, written by TensorFlow's own TFRecord writer."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for value in (1.0, 7.0):
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = "swap"
            log.predict_log.request.inputs["x"].CopyFrom(tf.make_tensor_proto([value]))
            writer.write(log.SerializeToString())


def save_with_default(folder):
    """x * scale, where scale is 2 unless it is given."""
    two = tf.constant(2.0)  # TensorFlow exports a default only if it is a tensor.

    @tf.function(
        input_signature=[tf.TensorSpec([None], tf.float32, "x"), tf.TensorSpec(None, tf.float32, "scale")]
    )
    def scaled(x, scale=two):
        return {"y": x * scale}

    module = tf.Module()
    module.scaled = scaled
    tf.saved_model.save(module, str(folder), scaled)


def save_graph(folder, build, key="serving_default"):
    """`build(x)` gives the further inputs and the output of a TensorFlow 1 graph."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        others, y = build(x := v1.placeholder(tf.float32, [None], "x"))
        builder = v1.saved_model.Builder(str(folder))
        signature = v1.saved_model.predict_signature_def({"x": x, **others}, {"y": y})
        builder.add_meta_graph_and_variables(session, ["serve"], {key: signature})
        builder.save()


def scaled_by_default(x):
    scale = tf.compat.v1.placeholder_with_default(2.0, None)
    return {"scale": scale}, x * scale


def unset_table(x):
    table = tf.compat.v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)
    return {}, table.lookup(tf.cast(x, tf.int32))


def callback(x):
    return tf.py_function(lambda x: x, [x], tf.float32)


def save_weighted(folder, function):
    specs = [tf.TensorSpec([None, 1], name="a"), tf.TensorSpec([None, 3], name="b")]
    weighted = tf.function(lambda a, b: {"y": function(a, b)}, input_signature=specs)
    tf.saved_model.save(tf.Module(), str(folder), weighted)


def export_oddities(root):
    save_weighted(root / "weighted/1", lambda a, b: a * b)
    save_weighted(root / "weighted_sum/1", lambda a, b: a * tf.reduce_sum(b, 1))
    save(
        root / "embedded/1",
        lambda x: tf.gather([[n, n * 10, n * 100] for n in range(5)], x),
        tf.int32,
        [None, 1],
    )
    save(root / "spread/1", lambda x: x * [1.0, 10.0, 100.0], shape=[None, 1])
    save(root / "positives/1", lambda x: tf.boolean_mask(x, x > 0), shape=[None, 2])
    save(root / "centred/1", lambda x: x - tf.reduce_mean(x, axis=0), shape=[None, 2])
    count = tf.Variable(0.0)
    save(root / "counter/1", lambda x: x + count.assign_add(1), shape=[None], count=count)
    save(root / "callback/1", callback, shape=[None])
    save(root / "rare_callback/1", lambda x: tf.cond(x[0] < 0, lambda: callback(x), lambda: x), shape=[None])
    save(root / "first_byte/1", lambda x: tf.strings.substr(x, 0, 1), tf.string, [None])
    save(root / "total/1", lambda x: tf.reduce_sum(x, axis=1), shape=[None, 1])
    save_with_default(root / "default/1")
    save_graph(root / "tf1_default/1", scaled_by_default)
    save_graph(root / "only_predict/1", lambda x: ({}, x + 1), "predict")
    save_graph(root / "unset_table/1", unset_table)
    tf.saved_model.save(tf.Module(), str(root / "no_signature/1"))
    for name in ("uint8", "uint16", "int64", "float16", "bfloat16", "float32", "bool"):
        save(root / f"same_{name}/1", tf.identity, tf.as_dtype(name), [None, 2])
    save_untracked(root / "untracked/1")
    save_memory(root / "memory/1")
    save_warm_up_file(root / "warm_up_requests")


def export_small(top):
    """The odd models are kept apart, so that a server can be given all the others as one folder."""
    root = top / "models"
    save_half(root / "half/1")
    save(root / "versions/1", lambda x: x + 1)
    save(root / "versions/2", lambda x: x + 2)
    save(root / "f3/1", lambda x: tf.reduce_sum(x, axis=1, keepdims=True), shape=[None, 3])
    save(root / "strings/1", tf.identity, tf.string)
    save(root / "length/1", tf.strings.length, tf.string, [None])
    save(root / "ints/1", tf.identity, tf.int64)
    save_two(root / "two/1")
    save_lookup(root / "lookup/1")
    save_conv(root / "conv/1")
    save(root / "slow/1", slow)
    save(root / "spin/1", spin, tf.int64)
    export_oddities(top / "oddities")
    save_tf1(root / "tf1/1")


def export_resnet50(root):
    x = keras.Input((224, 224, 3), name="x")
    model = keras.applications.ResNet50(weights=None, input_tensor=x)
    image = random_images(1, 224)
    # Untrained, the softmax is flat or saturated, and a wrong answer would look right. Scale its logits.
    head = model.layers[-1]
    logits = keras.Model(x, head.input)(image).numpy() @ head.kernel.numpy()
    head.kernel.assign(head.kernel * (2 / logits.std()))
    output = save_keras(root / "resnet50/1", model, image)
    assert 0.01 < output.max() < 0.9, f"the top probability is {output.max()}"


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    {"small": export_small, "resnet50": export_resnet50}[sys.argv[1]](Path(sys.argv[2]))
