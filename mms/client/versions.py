"""Which version of a name answers a request. Every route and every protocol asks `route`."""

import hashlib
import random
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from mms.catalog import Trait
from mms.core.versions import NO_VERSION, UNVERSIONED, order
from mms.ipc.state import ModelRecord, ModelStatus, WhilePending


class Target(NamedTuple):
    model: ModelRecord
    version: int | None = None  # A SavedModel can hold several versions, and None is its highest.


def route(
    models: list[ModelRecord], name: str, version: str | None, turn: Callable[[], int], key: str | None = None
) -> Target | None:
    """`models` answer to `name`, and are in the order of registration. None if they lack `version`.

    Under weights, requests with the same `key` go to the same version.
    """
    if version is not None:
        return find(models, name, version)
    decider = decider_of(models)
    if decider and decider.settings.weights and (weighted := _weighted(models, name, decider)):
        return _draw(models, name, decider.settings.weights, weighted, key)
    targets = _unweighted(models, name, decider)
    return targets[turn() % len(targets)] if len(targets) > 1 else targets[0]


def shares(models: list[ModelRecord], name: str) -> dict[str, float]:
    """The part of the requests that each version gets now, with the highest version last."""
    decider = decider_of(models)
    if decider and (weighted := _weighted(models, name, decider)):
        return {each: weight / sum(weighted.values()) for each, weight in weighted.items()}
    targets = _unweighted(models, name, decider)
    return {each: 1 / len(targets) for each in sorted((name_of(each, name) for each in targets), key=order)}


def rollback_order(models: list[ModelRecord], name: str) -> tuple[str, list[str]]:
    """The highest version with a share, even if it is down, and those to go back to, best first."""
    decider, every, stopped = decider_of(models), known(models, name), stopped_of(models)
    weighted = [
        each for each in every if decider and each in decider.settings.weights and each not in stopped
    ]
    current = (weighted or [*shares(models, name)])[-1]
    failed = {each.version for each in models if each.status != ModelStatus.READY and not each.is_companion}
    lower = [each for each in every[: every.index(current)] if each not in failed and each not in stopped]
    shadow = shadow_of(models)  # No caller has had its answers, so it is the last choice.
    return current, sorted(lower, key=lambda each: (each in weighted, each != shadow))[::-1]


def decider_of(models: list[ModelRecord]) -> ModelRecord | None:
    """The latest model that states a policy decides for the name."""
    return next((each for each in reversed(models) if each.settings.policy and not each.is_companion), None)


def shadow_of(models: list[ModelRecord]) -> str | None:
    return next(
        filter(None, (each.settings.shadow for each in reversed(models) if not each.is_companion)), None
    )


def stopped_of(models: list[ModelRecord]) -> dict[str, str]:
    return {version: reason for each in models for version, reason in each.stopped.items()}


def find(models: list[ModelRecord], name: str, version: str) -> Target | None:
    if own := next((each for each in models if version == _version_of(each)), None):
        return Target(own)
    if version == NO_VERSION:
        return next((Target(each) for each in models if "/" not in each.key and not each.is_companion), None)
    if not re.fullmatch(r"[0-9]{1,18}", version):
        return None
    holders = [each for each in models if int(version) in each.servables.get(name, ())]
    # A model whose files have not been read yet may turn out to have it.
    holders += [
        each for each in models if each.status == ModelStatus.PENDING and not (each.slots or each.version)
    ]
    if not holders and version == UNVERSIONED:
        return next((Target(each) for each in models if not (each.version or each.servables)), None)
    return Target(holders[0], int(version)) if holders else None


def names(model: ModelRecord, name: str) -> list[str]:
    """The versions that callers can ask a model for, with the highest last."""
    return [model.version] if model.version else [*map(str, model.servables.get(name, ()))] or [UNVERSIONED]


def known(models: list[ModelRecord], name: str) -> list[str]:
    """The versions that are loaded or can be, with the highest last."""
    ordered = sorted(models, key=lambda each: order(each.version))
    inner = [version for each in ordered if not each.version for version in names(each, name)]
    own = {version for each in ordered if each.version for version in (each.version, *each.folder_versions)}
    return [*(each for each in inner if each not in own), *sorted(own, key=order)]


def name_of(target: Target, name: str) -> str:
    return (
        str(target.version)
        if target.version is not None and not target.model.version
        else names(target.model, name)[-1]
    )


def _version_of(model: ModelRecord) -> str | None:
    """TF Serving's clients often name version 1, and a workflow with none takes their calls."""
    return model.version or (UNVERSIONED if Trait.MEMBERS in model.traits else None)


def _unweighted(models: list[ModelRecord], name: str, decider: ModelRecord | None) -> list[Target]:
    """The targets that take turns, of which there is usually one."""
    serving = [each for each in models if each.status == ModelStatus.READY] or models
    policy = decider.settings.policy if decider else None
    if decider and policy == "pinned":
        # A version that is coming back, as after a restart, keeps its pin, and its requests wait.
        usable = serving + [each for each in models if _is_awaited(each)]
        pin = decider.settings.default_version
        target = (find(serving, name, pin) or find(usable, name, pin)) if pin else Target(decider)
        if target and target.model in usable:
            return [target]
    withheld = {*stopped_of(models), shadow_of(models)}
    offered = (
        _offered(serving, name, withheld) or _offered(models, name, withheld) or _offered(serving, name, ())
    )
    if policy == "round_robin" and not any(each.folder_versions for each in models):
        return [each[-1] for each in offered] if len(offered) > 1 else _numbered(offered[0], name)
    return [max((each[-1] for each in offered), key=lambda each: order(each.model.version))]


def _is_awaited(model: ModelRecord) -> bool:
    return model.status == ModelStatus.PENDING and model.while_pending == WhilePending.WAIT


def _offered(models: list[ModelRecord], name: str, withheld: Collection[str | None]) -> list[list[Target]]:
    """For each model that has any, its targets that may get requests, with the highest last."""
    offered = []
    for model in models:
        lower = model.servables.get(name, [])[:-1]
        targets = [*(Target(model, each) for each in lower), Target(model)]
        offered.append([each for each in targets if name_of(each, name) not in withheld])
    return list(filter(None, offered))


def _numbered(targets: list[Target], name: str) -> list[Target]:
    folders = targets[0].model.servables.get(name)
    return [
        Target(model, folders[-1] if folders and version is None else version) for model, version in targets
    ]


def _weighted(models: list[ModelRecord], name: str, decider: ModelRecord) -> dict[str, float]:
    """The weights of the versions that are ready, or else of those that are coming back."""
    stopped, ready = stopped_of(models), [each for each in models if each.status == ModelStatus.READY]
    weights = {each: weight for each, weight in decider.settings.weights.items() if each not in stopped}
    running = [each for each in ready if each.ready or not each.settings.min_worker]
    for usable in (running, ready, list(filter(_is_awaited, models))):
        if found := {each: weight for each, weight in weights.items() if find(usable, name, each)}:
            return found
    return {}


def _draw(
    models: list[ModelRecord], name: str, weights: dict[str, float], ready: dict[str, float], key: str | None
) -> Target | None:
    """A key moves only if its version is not ready, or loses the share that the key was in."""
    digest = (
        hashlib.blake2b(f"{name}/{key}".encode(errors="replace"), digest_size=8).digest() if key else None
    )
    points = digest or random.randbytes(8)
    version = _at(weights, int.from_bytes(points[:4]) / 2**32)
    version = version if version in ready else _at(ready, int.from_bytes(points[4:]) / 2**32)
    serving = [each for each in models if each.status == ModelStatus.READY]
    return find(serving, name, version) or find(models, name, version)


def _at(weights: dict[str, float], point: float) -> str:
    left = point * sum(weights.values())
    return next((each for each, weight in weights.items() if (left := left - weight) < 0), [*weights][-1])
