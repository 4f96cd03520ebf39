"""A warm-up hides its errors, so only this shows that it still works with the library's current version."""

import os
import subprocess
import sys

import pytest

from mms.catalog import RUNTIMES

pytestmark = pytest.mark.heavy

SCRIPT = """
import contextlib, importlib, os, sys
import {library}
torch = sys.modules.get("torch")
state = torch and torch.get_rng_state()
contextlib.suppress, suppress = lambda *kinds: suppress(*{{*kinds}} - {{Exception}}), contextlib.suppress
calls = []
sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_globals.get("__name__", "")))
importlib.import_module("{module}")
sys.setprofile(None)
assert any(each.startswith("{library}.") for each in calls)
assert len(os.listdir("/proc/self/task")) == 1
assert not torch or torch.equal(state, torch.get_rng_state())
"""


@pytest.mark.parametrize("row", [row for row in RUNTIMES.values() if row.warm_up], ids=lambda row: row.name)
def test_it_calls_its_library_and_leaves_the_process_fit_to_fork(row):
    library = "transformers" if "transformers:pipeline" in row.imports else row.imports[0]
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    script = SCRIPT.format(library=library, module=row.warm_up)
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | one_thread, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
