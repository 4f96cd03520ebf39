"""Finds the SavedModels and the code in a folder, in any layout that has one reading."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mms.core.errors import BadRequest, Error, NotFound
from mms.core.names import NAME
from mms.loading.hints import ARCHIVE_SUFFIXES, KERAS_SUFFIXES, hint_for
from mms.loading.tree import GRAPH_FILES, Listing, list_folder, walk

_SCRIPT = "inference.py"
_VERSION = re.compile(r"0*[0-9]{1,18}")
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|notice)\b|.*\.(md5|sha\d+)$", re.IGNORECASE)
_EXPECTED = "VERSION/saved_model.pb, where VERSION is a number, as in 1/saved_model.pb"

_Bases = dict[Path, dict[int, Path]]  # A model's folder and a version lead to the version's folder.


@dataclass(frozen=True)
class Layout:
    root: Path  # This is the model's real top folder, inside any wrappers.
    servables: dict[str, dict[int, str]]  # A name and a version lead to the version's folder.
    code: Path | None  # This folder holds inference.py, lib/ or requirements.txt.
    warnings: list[str]


def survey(folder: Path, name: str, single_model: bool) -> Layout:
    """Unless `single_model`, the folder is one model, served as `name`. Raises BadRequest if ambiguous."""
    if folder.name in GRAPH_FILES and os.path.isfile(folder):
        folder = folder.parent
    return _Survey(folder, single_model).layout(name)


def saved_versions(folder: Path, name: str) -> dict[int, str]:
    """The folder of each version of one SavedModel. Raises Error if there is none."""
    if not (servables := survey(folder, name, single_model=False).servables):
        raise nothing_found(folder, name, str(folder))
    return servables[name]


def unwrapped(folder: Path) -> Path:
    """The folder inside any that hold nothing else, as archives often have."""
    for _ in range(16):
        listing = list_folder(folder)
        if (
            len(listing.folders) != 1
            or _without_documentation(listing.files)
            or _is_version(folder / listing.folders[0])
        ):
            break
        folder /= listing.folders[0]
    return folder


def nothing_found(folder: Path, name: str, shown_as: str) -> Error:
    """The error for a folder that holds no model of any kind."""
    problem = f"Could not find valid base path {shown_as} for servable {name}"
    try:
        os.scandir(folder).close()
    except OSError as error:
        return NotFound(f"{problem}: {error.strerror}")
    listings, _ = walk(folder)
    files, found = [], []
    for path, listing in listings.items():
        here = path.relative_to(folder)
        files += (own := [str(here / each) for each in listing.files])
        leaves = (each for each in listing.folders if listings.get(path / each, Listing()) == Listing())
        found += own + [f"{here / each}/" for each in leaves]
    text = f"{problem}: found {_abridged(found) or 'nothing'}; expected {_EXPECTED}"
    if keras := next((each for each in files if each.lower().endswith(KERAS_SUFFIXES)), None):
        return BadRequest(f"{text}. {hint_for(keras)}")
    hint = next(filter(None, map(hint_for, files)), None)
    return NotFound(f"{text}. {hint}" if hint else text)


def lone_archive(folder: Path) -> Path | None:
    """The archive, if it is all that the folder holds."""
    listing = list_folder(folder)
    files = _without_documentation(listing.files)
    if len(files) == 1 and not listing.folders and files[0].lower().endswith(ARCHIVE_SUFFIXES):
        return folder / files[0]
    return None


def _without_documentation(files: list[str]) -> list[str]:
    return [each for each in files if not _DOCUMENTATION.match(each)]


def _abridged(names: list[str], limit: int = 8) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def _is_version(folder: Path) -> bool:
    return bool(_VERSION.fullmatch(folder.name))


class _Survey:
    def __init__(self, top: Path, single_model: bool) -> None:
        self._top, self._single_model = top, single_model
        self._listings, self._is_complete = walk(top)
        self._graphs = [path for path, listing in self._listings.items() if listing.has_graph]
        self._warnings: list[str] = []

    def layout(self, name: str) -> Layout:
        bases = self._bases()
        served = [path for versions in bases.values() for path in versions.values()]
        if not self._is_complete:
            if any(self._top not in (path, path.parent) for path in served):
                raise BadRequest(f"{self._top} holds too many files to search; give the model's own folder")
            self._warnings.append("the folder holds too many files, so not all of it was searched")
        if ignored := [path for path in self._graphs if path not in served]:
            self._warnings.append(f"ignoring {self._show(ignored)}; serving {self._show(served)}")

        # code/ and mms.toml belong in the folders from the top down to the models.
        root = unwrapped(self._top)
        ends = [*bases, *(path for path in served if not _is_version(path))] or [root]
        ancestors = [path for path in self._listings if any(end.is_relative_to(path) for end in ends)]
        shared = (path for path in ancestors if all(end.is_relative_to(path) for end in bases))
        root = next((path for path in shared if "mms.toml" in self._listings[path].files), root)
        ignored_models = {path.parent if _is_version(path) else path for path in ignored}.difference(
            ancestors
        )
        return Layout(root, self._named(bases, name), self._code(ancestors, ignored_models), self._warnings)

    def _bases(self) -> _Bases:
        top = self._top
        numbered = [path for path in self._graphs if path != top and _is_version(path)]
        if not self._single_model:  # What is at the top is the model, and anything deeper is ignored.
            at_top = [path for path in numbered if path.parent == top]
            numbered = at_top if at_top or top in self._graphs else numbered
        bases: _Bases = {}
        for path in numbered:
            other = bases.setdefault(path.parent, {}).setdefault(int(path.name), path)
            if other != path:
                raise self._ambiguous([other, path], "one folder for each version number")
        if len(bases) > 1 and not self._single_model:
            raise self._ambiguous(numbered, "one model; load each model's folder under a name of its own")
        if bases or not self._graphs:
            return bases
        if top in self._graphs:
            return {top.parent: {int(top.name): top}} if _is_version(top) else {top: {1: top}}
        if len(self._graphs) > 1:
            raise self._ambiguous(self._graphs, _EXPECTED)
        return {self._graphs[0].parent: {1: self._graphs[0]}}

    def _named(self, bases: _Bases, name: str) -> dict[str, dict[int, str]]:
        servables: dict[str, dict[int, str]] = {}
        for base, versions in bases.items():
            own = self._name_of(base, name) if self._single_model else name
            if own in servables:
                clash = [*map(Path, servables[own].values()), *versions.values()]
                raise self._ambiguous(clash, f"no two models to have the same name, but two are called {own}")
            servables[own] = {number: str(path) for number, path in sorted(versions.items())}
        return dict(sorted(servables.items()))

    def _name_of(self, base: Path, fallback: str) -> str:
        given = os.path.basename(os.path.abspath(base))
        name = "_".join(NAME.findall(given)) or fallback
        if name != given:
            self._warnings.append(f"the model in {given!r} is served as {name}, which is safe in a URL")
        return name

    def _code(self, ancestors: list[Path], ignored_models: set[Path]) -> Path | None:
        """A script outranks bare dependencies, and then a proper place outranks any other."""
        proper = [each / "code" for each in ancestors]

        def rank(folder: Path) -> tuple[bool, bool, int]:
            return not os.path.isfile(folder / _SCRIPT), folder not in proper, len(folder.parts)

        found = self._code_folders()
        usable = sorted(
            (
                each
                for each in found
                if not any(map(each.is_relative_to, ignored_models)) and rank(each)[:2] != (True, True)
            ),
            key=rank,
        )
        code = usable[0] if usable else None
        if code and len(tied := [each for each in usable if rank(each) == rank(code)]) > 1:
            raise BadRequest(f"found code in {self._show(tied)}; expected one code/ folder, at the top")
        if code and code not in proper:
            script = (code / _SCRIPT).relative_to(self._top)
            self._warnings.append(f"using {script}, though its proper place is code/{_SCRIPT}")
        if unused := [each for each in found if each != code]:
            reason = f"using {self._show([code])}" if code else "its proper place is code/, at the top"
            self._warnings.append(f"ignoring the code in {self._show(unused)}; {reason}")
        above = self._top.parent / "code" / _SCRIPT
        if not code and self._top in self._graphs and _is_version(self._top) and os.path.isfile(above):
            self._warnings.append(f"ignoring ../code/{_SCRIPT}; to use it, load the folder above the version")
        return code

    def _code_folders(self) -> list[Path]:
        found = []
        for path, listing in self._listings.items():
            if _SCRIPT in listing.files:
                found.append(path)
            if "code" in listing.folders:
                inside = list_folder(code := path / "code")
                if {_SCRIPT, "requirements.txt"}.intersection(inside.files) or "lib" in inside.folders:
                    found.append(code)
                if _SCRIPT not in inside.files:
                    found += [code / each for each in inside.folders if os.path.isfile(code / each / _SCRIPT)]
        return found

    def _ambiguous(self, folders: list[Path], expected: str) -> BadRequest:
        return BadRequest(
            f"ambiguous layout: found SavedModels in {self._show(folders)}; expected {expected}"
        )

    def _show(self, folders: Iterable[Path]) -> str:
        return _abridged([f"{each.relative_to(self._top)}/" for each in folders])
