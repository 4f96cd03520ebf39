"""Importing this has transformers compile its patterns for weights' names, as a first load otherwise does."""

import contextlib
import importlib
import sys

if "transformers" in sys.modules:
    with contextlib.suppress(Exception):  # transformers 4 has no such table.
        importlib.import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("bert")
