"""A name's versions side by side, with their shares and figures."""

from typing import Any

from mms.client import versions
from mms.client.client import Client
from mms.core.versions import NO_SHADOW
from mms.ipc.state import ModelRecord

_RESULTS = ("agreed", "disagreed", "uncompared", "failed")

_Figures = dict[str, list[float]]


def describe(client: Client, name: str) -> dict[str, Any]:
    models, traffic = client.loads(name), client.ask("traffic", name=name)["models"].get(name, {})
    decider, shadow = versions.decider_of(models), versions.shadow_of(models)
    shares, stopped = versions.shares(models, name), versions.stopped_of(models)
    rows = [
        {
            "version": each,
            "status": _status(models, name, each),
            "share": shares.get(each, 0.0),
            "stopped": stopped.get(each),
            **_traffic(traffic.get(each, {})),
        }
        for each in dict.fromkeys([*versions.known(models, name), *stopped])
    ]
    return {
        "policy": decider.settings.policy if decider else "highest",
        "pin": decider.settings.pin if decider else None,
        "weights": decider.settings.weights if decider else {},
        "versions": rows,
        "shadow": _shadow(shadow, traffic.get(shadow, {})) if shadow and shadow != NO_SHADOW else None,
        "replay": next(filter(None, (each.replay_result for each in reversed(models))), None),
    }


def _status(models: list[ModelRecord], name: str, version: str) -> str:
    target = versions.find(models, name, version)
    return target.model.status if target else "STORED"


def _traffic(figures: _Figures) -> dict[str, Any]:
    return {
        "requests": _count(figures, "successes", "failures"),
        "errors": _count(figures, "failures"),
        "latencyMs": _mean_ms(figures, "successes", "failures"),
        "queueMs": _mean_ms(figures, "queue"),
        "computeMs": _mean_ms(figures, "compute"),
    }


def _shadow(version: str, figures: _Figures) -> dict[str, Any]:
    compared = _count(figures, "agreed", "disagreed")
    return {
        "version": version,
        "requests": _count(figures, *_RESULTS),
        "agreement": _count(figures, "agreed") / compared if compared else None,
        "largestDifference": figures.get("difference", [0, 0])[1],
        "errors": _count(figures, "failed"),
        "dropped": _count(figures, "dropped"),
        "latencyMs": _mean_ms(figures, *_RESULTS),
    }


def _count(figures: _Figures, *kinds: str) -> int:
    return int(sum(figures[each][0] for each in kinds if each in figures))


def _mean_ms(figures: _Figures, *kinds: str) -> float | None:
    count = _count(figures, *kinds)
    return (
        round(sum(figures[each][1] for each in kinds if each in figures) / count * 1000, 3) if count else None
    )
