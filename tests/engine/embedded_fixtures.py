"""Fixtures for tests that run the engine in their own process."""

import subprocess
import sys
from pathlib import Path

import pytest

from mms.engine.manager import Manager
from mms.engine.options import ModelConfig, Options


@pytest.fixture
def new_engine():
    engines = []

    def new(**options):
        engines.append(Manager(Options(**options)))
        return engines[-1]

    yield new
    for engine in engines:
        engine.close()


@pytest.fixture
def load(new_engine):
    """Load the model under a base path into a new engine, and return its newest version."""

    def load(base_path, **options):
        engine = new_engine(**options)
        engine.load([ModelConfig("m", str(base_path))])
        return engine.get("m")

    return load


@pytest.fixture(scope="session")
def oddities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oddities")
    subprocess.run([sys.executable, "-P", Path(__file__).with_name("export_oddities.py"), folder], check=True)
    return folder
