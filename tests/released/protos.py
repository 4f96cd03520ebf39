"""TensorFlow's and TF Serving's messages, without the seconds and threads that importing TensorFlow costs."""

import ast
import importlib
from importlib.util import find_spec
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

POOL = descriptor_pool.DescriptorPool()


def _serialized(file):
    module = file.removesuffix(".proto") + "_pb2"
    if file.startswith("google/"):
        return importlib.import_module(module.replace("/", ".")).DESCRIPTOR.serialized_pb
    packages = Path(find_spec("tensorflow").origin).parents[1]
    places = (packages / each / f"{module}.py" for each in ("", "tensorflow/compiler", "tensorflow"))
    source = next(each for each in places if each.exists()).read_text()
    calls = (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Call))
    return next(each.args[0].value for each in calls if getattr(each.func, "attr", "") == "AddSerializedFile")


def load(file):
    try:
        return POOL.FindFileByName(file)
    except KeyError:
        serialized = _serialized(file)
    for each in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
        load(each)
    return POOL.AddSerializedFile(serialized)


def message_class(descriptor):
    return message_factory.GetMessageClass(descriptor)
