"""Which version of a name answers a request."""

import re
from collections.abc import Callable

from mms.ipc.state import ModelRecord, ModelStatus

# A load, and the version within it if one has to be named: a SavedModel can hold several.
Target = tuple[ModelRecord, str | None]


def order(version: str | None) -> list[tuple[int, str]]:
    """1.10 is above 1.9, and any version is above none."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]+)|([^0-9]+)", version or "")]


def choose(loads: list[ModelRecord], version: str | None, turn: Callable[[], int]) -> Target | None:
    """`loads` share a name, and are in the order of registration. None if `version` is not among them."""
    if version is not None:
        return _find(loads, version)
    # The latest load that states a policy decides for the name.
    decider = next(
        (each for each in reversed(loads) if each.settings.version_policy or each.settings.default_version),
        None,
    )
    serving = [each for each in loads if each.status == ModelStatus.READY] or loads
    if decider and decider.settings.version_policy == "round_robin":
        targets: list[Target] = [(each, None) for each in serving]
        if len(serving) == 1:
            targets = [(serving[0], str(inner)) for inner in _inner(serving[0])] or targets
        return targets[turn() % len(targets)]
    if decider and decider.settings.version_policy != "highest":
        pin = decider.settings.default_version
        if (target := _find(serving, pin) if pin else (decider, None)) and target[0] in serving:
            return target
    return max(serving, key=lambda each: order(each.version)), None


def _find(loads: list[ModelRecord], version: str) -> Target | None:
    for load in loads:
        if load.version == version:
            return load, None
    if version.isascii() and version.isdigit() and len(version) < 19:
        return next(((load, version) for load in loads if int(version) in _inner(load)), None)
    return None


def _inner(load: ModelRecord) -> list[int]:
    return load.servables.get(load.name, [])
