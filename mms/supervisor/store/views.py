"""Ways to load an entry whose numbered versions may not all work."""

from collections.abc import Iterator
from pathlib import Path

from mms.loading import layout
from mms.loading.tree import numbered_folders

_MAX_FALLBACKS = 3


def versions_in(folder: Path) -> list[str]:
    return numbered_folders(layout.unwrapped(folder))


def views(folder: Path, fall_back: bool) -> Iterator[Path]:
    """Yield all versions, and then the highest alone. With `fall_back`, go on likewise from lower ones."""
    yield folder
    versions = versions_in(folder)
    for start in range(min(len(versions), 1 + _MAX_FALLBACKS if fall_back else 1)):
        if start:
            yield _without(folder, versions[:start], f"from-{start}")
        if start + 1 < len(versions):
            yield _without(folder, versions[:start] + versions[start + 1 :], f"only-{start}")


def _without(folder: Path, hidden: list[str], label: str) -> Path:
    view = folder.with_name(label)
    if not view.exists():
        view.mkdir()
        for child in layout.unwrapped(folder).iterdir():
            if child.name not in hidden:
                (view / child.name).symlink_to(child)
    return view
