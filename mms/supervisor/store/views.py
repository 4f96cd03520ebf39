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
    """Yield all versions, and then fewer. With `fall_back`, go on likewise from lower ones.

    The `ruled` versions have a pin or a weight. Only with `fall_back` may a view lack them, as a last resort.
    """
    yield folder
    versions = versions_in(folder)
    needed = [each for each in versions if str(int(each)) in ruled]
    starts = range(min(len(versions), 1 + _MAX_FALLBACKS if fall_back else 1))
    # The second is often a bad upload that the highest was meant to mend.
    kept = [
        each
        for at in starts
        for each in (versions[at:], versions[at:][:1] + versions[at + 2 :], [versions[at]])
    ]
    choices = [{*each, *needed} for each in kept] + ([set(each) for each in kept] if fall_back else [])
    for hidden in dict.fromkeys(tuple(each for each in versions if each not in one) for one in choices):
        if hidden:
            yield _without(folder, hidden)


def _without(folder: Path, hidden: tuple[str, ...]) -> Path:
    view = folder.with_name(f"without-{zlib.crc32(ascii(hidden).encode()):08x}")
    if not view.exists():
        view.mkdir()
        for child in layout.unwrapped(folder).iterdir():
            if child.name not in hidden:
                (view / child.name).symlink_to(child)
    return view
