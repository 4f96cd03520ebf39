"""Finds the server's packages that cannot work on top of a model's own version of a library."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

_SERVER = "mms-server"  # Its code keeps the libraries that it imported before the model's.
# TensorFlow's metadata allows NumPy 1, but the versions that the server takes are built for NumPy 2.
_UNDECLARED = {"tensorflow": ["numpy>=2"]}


def find_conflicts(folders: Sequence[Path]) -> tuple[str, ...]:
    """A sentence for each package of the model that one of the server's cannot use."""
    own = _by_name(metadata.distributions(path=list(map(str, folders))))
    found = []
    for name, package in own.items():
        needs = [
            f"{user} (needs {name}{wanted})"
            for user, wanted in _server_requirements().get(name, {}).items()
            if user not in own and _excludes(wanted, package.version)
        ]
        if needs:
            found.append(
                f"The model's {name} {package.version} does not fit the server's {', '.join(needs)}. If the "
                f"model's code imports one of them, also pin a version of that which fits, or unpin {name}"
            )
    return tuple(found)


def _excludes(wanted: SpecifierSet, version: str | None) -> bool:
    with contextlib.suppress(InvalidVersion):
        return bool(version and not wanted.contains(version, prereleases=True))
    return False


def _by_name(packages: Iterable[metadata.Distribution]) -> dict[str, metadata.Distribution]:
    """Of several with one name, the first is the one that is imported."""
    found: dict[str, metadata.Distribution] = {}
    for package in packages:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # Its metadata may be broken.
            if name := package.metadata["Name"]:
                found.setdefault(canonicalize_name(name), package)
    return found


@functools.cache
def _server_requirements() -> dict[str, dict[str, SpecifierSet]]:
    """For each package, which of the server's need it, and in which versions."""
    users: dict[str, dict[str, SpecifierSet]] = {}
    for name, package in sorted(_by_name(metadata.distributions()).items()):
        lines = [*(package.requires or ()), *_UNDECLARED.get(name, ())] if name != _SERVER else []
        for each in _applicable(lines):
            wanted = users.setdefault(canonicalize_name(each.name), {})
            wanted[name] = wanted.get(name, SpecifierSet()) & each.specifier
    return users


def _applicable(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                yield requirement
