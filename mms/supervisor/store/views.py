"""Ways to load an entry whose numbered versions may not all work."""

import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

from mms.loading import layout
from mms.loading.tree import numbered_folders

_MAX_FALLBACKS = 3


def versions_in(folder: Path) -> list[str]:
    return numbered_folders(layout.unwrapped(folder))


def views(folder: Path, fall_back: bool, ruled: Collection[str]) -> Iterator[Path]:
    """Yield the folder, and then folders that link to fewer of its versions."""
    yield folder
    versions = versions_in(folder)
    for kept in attempts(versions, fall_back, ruled)[1:]:
        yield _without(folder, tuple(each for each in versions if each not in kept))


def attempts(versions: list[str], fall_back: bool, ruled: Collection[str]) -> list[tuple[str, ...]]:
    """The sets of versions to try in turn, each with the highest first. The first set has them all.

    Only with `fall_back` may a set lack the highest version, or, as a last resort, one that is `ruled` by a
    pin or a weight.
    """
    subsets = list(_subsets(versions, _MAX_FALLBACKS if fall_back else 0))
    with_ruled = [
        tuple(each for each in versions if each in kept or str(int(each)) in ruled) for kept in subsets
    ]
    return list(dict.fromkeys(with_ruled + (subsets if fall_back else [])))


def _subsets(versions: list[str], fallbacks: int) -> Iterator[tuple[str, ...]]:
    for place, top in enumerate(versions[: 1 + fallbacks]):
        lower = versions[place + 1 :]
        yield top, *lower
        yield top, *lower[1:]  # The second is often a bad upload that the highest was meant to mend.
        yield (top,)


def _without(folder: Path, hidden: tuple[str, ...]) -> Path:
    view = folder.with_name(f"without-{zlib.crc32(ascii(hidden).encode()):08x}")
    if not view.exists():
        view.mkdir()
        for child in layout.unwrapped(folder).iterdir():
            if child.name not in hidden:
                (view / child.name).symlink_to(child)
    return view
