"""Where installed packages are, and which modules a folder provides. Nothing here imports one."""

import inspect
import os
import sys
from collections.abc import Iterable


def site_folders() -> list[str]:
    """The folders of the import path that pip installs into."""
    named = (each for each in sys.path if os.path.basename(each) in ("site-packages", "dist-packages"))
    return list(filter(os.path.isdir, named))


def module_names(folder: str) -> set[str]:
    """The top-level names that could be imported from a folder, which may be missing."""
    try:
        with os.scandir(folder) as entries:
            names = {inspect.getmodulename(each.name) or each.name for each in entries}
    except OSError:
        return set()
    return {name for name in names if name.isidentifier()}


def is_inside(file: str | None, folders: Iterable[str]) -> bool:
    return bool(file and file.startswith(tuple(f"{each}/" for each in folders)))


def package_of(module: str) -> str:
    """The top-level name of `MODULE` or `MODULE:NAME`."""
    return module.partition(":")[0].partition(".")[0]
