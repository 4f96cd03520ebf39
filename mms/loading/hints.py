"""What to do with files that people take for a servable model."""

from pathlib import PurePath

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".zip", ".mar")


def hint_for(file: str, suffix: str = "") -> str:
    """Advice on a file, or "" if there is none. `suffix` says what the file is when its name may not."""
    kind = suffix or PurePath(file).name.lower()
    if kind.endswith(".weights.h5"):
        return f"{file} holds only weights. Build the model, load them, and call model.export('model/1')"
    if kind.endswith(KERAS_SUFFIXES):
        return (
            f"{file} is a Keras file, not a SavedModel. Export it with:"
            f" import keras; keras.models.load_model({file!r}).export('model/1')"
        )
    if kind == "checkpoint" or kind.endswith((".ckpt", ".index", ".meta")):
        return (
            f"{file} is part of a training checkpoint, which cannot be served. Restore the model, and call"
            " model.export('model/1') or tf.saved_model.save(model, 'model/1')"
        )
    if kind.endswith(".pb") and not kind.endswith(("fingerprint.pb", "metadata.pb", "saved_model.pb")):
        return (
            f"{file} may be a frozen graph, which has no signature. Import it, and write a SavedModel with"
            " tf.compat.v1.saved_model.simple_save. If it is a SavedModel, name it saved_model.pb"
        )
    if kind.endswith(".tflite"):
        return f"{file} is a TFLite model, which is not supported. Serve the SavedModel that it came from"
    if kind.endswith(ARCHIVE_SUFFIXES):
        return f"{file} is an archive. Unpack it, or give its own path"
    return ""
