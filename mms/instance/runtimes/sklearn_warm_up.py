"""Importing this has scikit-learn look for its plugins, as it otherwise does in each process's first call."""

import contextlib
import sys

if validation := sys.modules.get("sklearn.utils.validation"):
    with contextlib.suppress(Exception):  # Its instances then meet the same error, and report it.
        validation.check_array(sys.modules["numpy"].zeros((1, 1)))
