"""Which models a store holds, and what each consists of."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from mms.catalog import TEXT_SUFFIXES, runtime_of
from mms.core.names import NAME
from mms.sources import local, threads
from mms.sources.snapshots import SUFFIXES, Snapshot, is_hidden
from mms.sources.source import Source, source_of
from mms.sources.urls import is_remote

T = TypeVar("T")

_FORMS = ("/", *SUFFIXES)  # Where several have one name, the first wins.
_TEMPORARY = (".tmp", ".temp", ".part", ".partial", ".crdownload")


def snapshot(url: str, allowed: Sequence[str] | None = None) -> Snapshot | None:
    """None if nothing is there. Raises Unavailable, or Forbidden for a redirect out of `allowed`."""
    return _ask(url, lambda source: source.scan(url, allowed))


def entries(store_url: str, misnamed: Callable[[str], object] = str) -> dict[str, str]:
    """The URL of each model, by name. `misnamed` gets the names that none can have. Raises Unavailable."""
    return _models(store_url, _ask(store_url, lambda source: list(source.children(store_url))), misnamed)


def entry(store_url: str, name: str) -> str | None:
    """As `entries(store_url).get(name)`, for a local store, without listing it."""
    if not NAME.fullmatch(name):
        return None
    folder = local.require_folder(store_url)
    present = (
        name + form
        for form in _FORMS
        if (os.path.isdir if form == "/" else os.path.isfile)(os.path.join(folder, name + form))
    )
    return _models(store_url, present).get(name)


def _ask(url: str, question: Callable[[Source], T]) -> T:
    source = source_of(url)
    return threads.within(source.SCAN_S, url, lambda: question(source)) if source.SCAN_S else question(source)


def _models(
    store_url: str, children: Iterable[str], misnamed: Callable[[str], object] = str
) -> dict[str, str]:
    present, base = sorted(children), store_url.removesuffix("/")
    found = {
        child.removesuffix(form): f"{base}/{child.removesuffix('/')}"
        for form in reversed(_FORMS)
        for child in present
        if child.endswith(form) and (form not in TEXT_SUFFIXES or _may_be_model(f"{base}/{child}"))
    }
    names = [name for name in sorted(found) if name and not is_hidden(name) and not name.endswith(_TEMPORARY)]
    for name in itertools.filterfalse(NAME.fullmatch, names):
        misnamed(name)
    return {name: found[name] for name in names if NAME.fullmatch(name)}


def _may_be_model(url: str) -> bool:
    """Looking into a bucket's objects would cost a request for each."""
    return is_remote(url) or bool(runtime_of(local.path_of(url)))
