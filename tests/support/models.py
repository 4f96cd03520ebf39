"""Fixtures for the SavedModels of export_models.py. They are shared: copy a model before changing it."""

import hashlib
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.system import ROOT

EXPORTER = Path(__file__).with_name("export_models.py")
CACHE = ROOT / ".pytest_cache" / "models"


def exported(group):
    """Return the folder of a group of models, exporting it first if no run or worker has yet."""
    recipe = EXPORTER.read_text() + version("tensorflow") + version("keras")
    folder = CACHE / f"{group}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            # In a subprocess, so that the test process stays free of TensorFlow's threads.
            subprocess.run([sys.executable, "-P", EXPORTER, group, partial], check=True)
            partial.rename(folder)
    return folder


@pytest.fixture(scope="session")
def models():
    """The folder of small models, each as NAME/1. `conv` also holds input.npy and output.npy."""
    return exported("small") / "models"


@pytest.fixture(scope="session")
def oddities():
    """The folder of the models that are broken or unusual, and of a warm-up file for `memory`."""
    return exported("small") / "oddities"


@pytest.fixture(scope="session")
def resnet50():
    """The base path of a Keras ResNet-50: version 1, input.npy and TensorFlow's own output.npy."""
    return exported("resnet50") / "resnet50"
