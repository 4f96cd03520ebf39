"""Helpers for tests that run the engine in their own process."""

import shutil

import numpy as np
import pytest

from mms.core.errors import StatusError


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
