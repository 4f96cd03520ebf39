"""These tests compare each runtime with its library. `make check-models` installs the libraries."""

import os

import pytest

# Merely collecting them imports the libraries, which takes a while.
if os.environ.get("MMS_TEST_FRAMEWORKS") != "1":
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def _shared_server(start_lasting_server):
    """All files share one, and so its templates."""
    server = start_lasting_server("--multi-model", "--http-workers", 1)
    yield server
    server.stop()
