"""Small JSON files that outlive a server, each with a format number."""

import json
import os
from pathlib import Path
from typing import Any

from mms.core.errors import Error


def read(path: Path, format: int, key: str) -> list[dict[str, Any]]:
    """A file that cannot be read is an error, because the next write would replace it."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != format:
            raise Error(f"{path} has format {stored['format']!r}, and this release reads {format}")
        return [dict(each) for each in stored[key]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise Error(f"{path} cannot be read ({error}); mend or remove it") from None


def write(path: Path, format: int, key: str, entries: list[dict[str, Any]]) -> None:
    """A kill or power loss at any moment leaves the old list or the new one."""
    staged = path.with_suffix(".new")
    with staged.open("w") as file:
        json.dump({"format": format, key: entries}, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    os.replace(staged, path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
