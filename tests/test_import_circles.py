import os
import subprocess
import sys

import pytest

from tests.support.packing import write_files
from tests.support.system import ROOT


@pytest.mark.parametrize(
    ("source", "is_circle"),
    [
        ("import os", False),
        ("def late():\n    from package import first", True),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import package.first", True),
    ],
)
def test_lint_finds_circles_that_python_does_not(tmp_path, source, is_circle):
    write_files(
        tmp_path / "package", {"__init__.py": "", "first.py": "import package.second", "second.py": source}
    )
    command = [sys.executable, "-m", "tests.import_circles", "package"]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (result.returncode, "package.first -> package.second" in result.stderr) == (is_circle, is_circle)
