"""Which version of a name answers a request. Every route and every protocol asks `route`."""

import re
from collections.abc import Callable
from typing import NamedTuple

from mms.catalog import Trait
from mms.ipc.state import ModelRecord, ModelStatus


class Target(NamedTuple):
    model: ModelRecord
    version: int | None = None  # A SavedModel can hold several versions, and None is its highest.


def order(version: str | None) -> list[tuple[int, str]]:
    """1.10 is above 1.9, and any version is above none."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]+)|([^0-9]+)", version or "")]


def route(
    models: list[ModelRecord], name: str, version: str | None, turn: Callable[[], int]
) -> Target | None:
    """`models` answer to `name`, and are in the order of registration. None if they lack `version`."""
    if version is not None:
        return _find(models, name, version)
    # The latest model that states a policy decides for the name.
    decider = next(
        (each for each in reversed(models) if each.settings.version_policy or each.settings.default_version),
        None,
    )
    serving = [each for each in models if each.status == ModelStatus.READY] or models
    if decider and decider.settings.version_policy == "round_robin":
        targets = [Target(each) for each in serving]
        if len(serving) == 1:
            targets = [Target(serving[0], each) for each in serving[0].servables.get(name, ())] or targets
        return targets[turn() % len(targets)]
    if decider and decider.settings.version_policy != "highest":
        pin = decider.settings.default_version
        if (target := _find(serving, name, pin) if pin else Target(decider)) and target.model in serving:
            return target
    return Target(max(serving, key=lambda each: order(each.version)))


def _find(models: list[ModelRecord], name: str, version: str) -> Target | None:
    if own := next((each for each in models if version == _version_of(each)), None):
        return Target(own)
    if not re.fullmatch(r"[0-9]{1,18}", version):
        return None
    holders = [each for each in models if int(version) in each.servables.get(name, ())]
    # A model whose files have not been read yet may turn out to have it.
    holders += [
        each for each in models if each.status == ModelStatus.PENDING and not (each.slots or each.version)
    ]
    if not holders and version == "1":  # The Open Inference Protocol gives this to code that has none.
        return next((Target(each) for each in models if not (each.version or each.servables)), None)
    return Target(holders[0], int(version)) if holders else None


def _version_of(model: ModelRecord) -> str | None:
    """TF Serving's clients often name version 1, and a workflow with none takes their calls."""
    return model.version or ("1" if Trait.MEMBERS in model.traits else None)


def names(model: ModelRecord, name: str) -> list[str]:
    """The versions that callers can ask a model for, with the highest last."""
    return [model.version] if model.version else list(map(str, model.servables.get(name, ())))
