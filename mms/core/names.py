"""The rule for model names, which appear in paths, logs and TF Serving's configuration."""

import re

from mms.core.errors import BadRequest

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}")
NESTING = ".."  # In the name of an entry below the top of the store, this stands for each slash.
UNKNOWN = "_unknown"  # Metrics use this for a name that is not loaded. No model can have it.


def check_name(name: object) -> str:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise BadRequest(f"invalid model_name {name!r:.80}: it must match {NAME.pattern}")
    return name
