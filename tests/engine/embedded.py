"""Helpers for tests that run the engine in their own process."""

import shutil

import numpy as np
import pytest

from mms.core.errors import StatusError
from mms.engine.flags import Flags
from mms.engine.manager import Manager
from mms.protocols.tf_serving.protos import model_server_config_pb2


def model(base_path, name="m", labels=None, **policy):
    """An entry of a model list. `policy` has the fields of a `model_version_policy`."""
    return {
        "name": name,
        "base_path": str(base_path),
        "model_platform": "tensorflow",
        "model_version_policy": policy,
        "version_labels": labels,
    }


def listing(*models):
    return model_server_config_pb2.ModelServerConfig(model_config_list={"config": models})


def new_engine(*models, **flags):
    engine = Manager(Flags(**{"max_num_load_retries": 0} | flags))
    engine.load(listing(*models))
    return engine


def load(base_path, **flags):
    """The newest version under a base path, which must have one."""
    return new_engine(model(base_path), **flags).get("m")


def publish(source, version_folder):
    """Copy a version into place in one step, so that no scan sees half of it."""
    shutil.copytree(source, version_folder.with_name("partial")).rename(version_folder)
    return version_folder


def floats(*values):
    return {"x": np.array(values, np.float32)}


def failure(function, *arguments, **keywords):
    with pytest.raises(StatusError) as caught:
        function(*arguments, **keywords)
    return caught.value
