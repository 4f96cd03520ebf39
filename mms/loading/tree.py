"""A bounded walk of a model's folder."""

import collections
import contextlib
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")
MAX_ENTRIES = 20_000
PACKAGE_FOLDERS = frozenset({"site-packages", "node_modules"})
# These folders can be large, and hold no model.
_NOT_SEARCHED = PACKAGE_FOLDERS | {"variables", "assets", "assets.extra", "code"}
_IGNORED = {"__MACOSX", "__pycache__", "lost+found", "Thumbs.db", "desktop.ini"}


@dataclass
class Listing:
    """The names in one folder, sorted, without hidden ones."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)

    @property
    def has_graph(self) -> bool:
        return any(name in self.files for name in GRAPH_FILES)


def list_folder(folder: Path) -> Listing:
    """The listing is empty if the folder cannot be read."""
    listing = Listing()
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in itertools.islice(entries, MAX_ENTRIES):
            if not entry.name.startswith(".") and entry.name not in _IGNORED:
                with contextlib.suppress(OSError):  # A link may lead to itself.
                    (listing.folders if entry.is_dir() else listing.files).append(entry.name)
    listing.files.sort()
    listing.folders.sort()
    return listing


def walk(top: Path, skipped: frozenset[str] = _NOT_SEARCHED) -> tuple[dict[Path, Listing], bool]:
    """The listings, with the shallowest first, and whether they are complete.

    Links are followed. A folder with two names is entered by one, but a version's alias is still listed.
    """
    listings: dict[Path, Listing] = {}
    seen = set(Path(os.path.realpath(top)).parents)  # A link upward must not take in the neighbours.
    folders, links = collections.deque([top]), collections.deque[Path]()
    entries = 0
    while (folders or links) and entries < MAX_ENTRIES:
        folder = (folders or links).popleft()  # Links come last, so that a folder goes by its own name.
        real = Path(os.path.realpath(folder))
        if real in seen and not folder.name.isdigit():
            continue
        listing = listings[folder] = list_folder(folder)
        entries += len(listing.files) + 4 * len(listing.folders)  # A folder costs more than a file.
        if real not in seen:
            seen.add(real)
            for child in (folder / name for name in listing.folders if name not in skipped):
                (links if os.path.islink(child) and not child.name.isdigit() else folders).append(child)
    by_depth = sorted(listings.items(), key=lambda item: len(item[0].parts))
    return dict(by_depth), not (folders or links)


def numbered_folders(folder: Path) -> list[str]:
    """The names of the subfolders that are numbers, with the highest first."""
    names = (each for each in list_folder(folder).folders if each.isascii() and each.isdigit())
    return sorted(names, key=int, reverse=True)
