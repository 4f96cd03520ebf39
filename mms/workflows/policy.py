"""Which members of an ensemble are asked, and what their votes weigh, after Cocktail (NSDI 2022)."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mms.workflows.definition import Ensemble
from mms.workflows.voting import Label, Weights, vote

HISTORY_ROWS = 2000
_SMOOTHING = 0.3


class Timing(NamedTuple):
    latency_s: float
    asked_at: float


class Outcome(NamedTuple):
    """One row whose true label is known."""

    votes: Mapping[str, Label]
    answer: Label
    truth: Label


@dataclass(frozen=True)
class Learned:
    dropped: tuple[str, ...] = ()  # They are in order, so the last is the best of them.
    weights: Weights = field(default_factory=dict)
    history: tuple[Outcome, ...] = ()
    unjudged: int = 0  # No window has covered this many rows at the end of the history.
    accuracy: float | None = None  # This was measured in the last window.


def active(ensemble: Ensemble, learned: Learned) -> list[str]:
    return [each for each in ensemble.members if each not in learned.dropped]


def select(ensemble: Ensemble, learned: Learned, timings: Mapping[str, Timing], now: float) -> list[str]:
    """At least one member: the active ones that fit the latency target, and slow ones due another try."""
    if ensemble.latency_ms is None:
        return active(ensemble, learned)
    target_s = ensemble.latency_ms / 1000
    fitting = [
        each for each in ensemble.members if each not in timings or timings[each].latency_s <= target_s
    ]
    # If all that are active have become slow, the best dropped one that fits stands in.
    chosen = (
        [each for each in fitting if each not in learned.dropped]
        or [each for each in learned.dropped if each in fitting][-1:]
        or [min(ensemble.members, key=lambda each: timings[each].latency_s)]
    )
    due = [
        each
        for each in active(ensemble, learned)
        if each not in fitting and now - timings[each].asked_at >= ensemble.retry_seconds
    ]
    return [each for each in ensemble.members if each in chosen or each in due]


def timed(before: Timing | None, took_s: float, target_s: float, now: float) -> Timing:
    """One late answer does not put a quick member out, and one quick answer brings a slow one back."""
    if not before or before.latency_s > target_s:
        return Timing(took_s, now)
    return Timing(before.latency_s + _SMOOTHING * (took_s - before.latency_s), now)


def weigh(history: Iterable[Outcome]) -> Weights:
    """How often each member was right when it named each class, pulled toward a half while rows are few."""
    named: Counter[tuple[str, Label]] = Counter()
    right: Counter[tuple[str, Label]] = Counter()
    for outcome in history:
        for key in outcome.votes.items():
            named[key] += 1
            right[key] += key[1] == outcome.truth
    return {key: (right[key] + 1) / (count + 2) for key, count in named.items()}


def voting_weights(ensemble: Ensemble, learned: Learned) -> Weights:
    return learned.weights if ensemble.method == "weighted_vote" else {}


def learn(ensemble: Ensemble, learned: Learned, outcomes: Sequence[Outcome]) -> Learned:
    """Once a window of rows has come in, one member may go or return."""
    history = (*learned.history, *outcomes)[-HISTORY_ROWS:]
    learned = replace(learned, history=history, unjudged=learned.unjudged + len(outcomes))
    if learned.unjudged >= ensemble.window:
        learned = _judge(ensemble, learned, history[-learned.unjudged :])
    return replace(learned, weights=weigh(history))


def _judge(ensemble: Ensemble, learned: Learned, window: Sequence[Outcome]) -> Learned:
    accuracy = sum(each.answer == each.truth for each in window) / len(window)
    learned = replace(learned, accuracy=accuracy, unjudged=0)
    if ensemble.accuracy is None:
        return learned
    if accuracy < ensemble.accuracy:
        return replace(learned, dropped=learned.dropped[:-1])
    members = active(ensemble, learned)
    weakest = min(reversed(members), key=lambda each: _accuracy_of(each, learned.history))
    rest, weights = set(members) - {weakest}, voting_weights(ensemble, learned)
    if rest and sum(_is_right(rest, each, weights) for each in window) / len(window) >= ensemble.accuracy:
        return replace(learned, dropped=(*learned.dropped, weakest))
    return learned


def _accuracy_of(member: str, history: Sequence[Outcome]) -> float:
    marks = [each.votes[member] == each.truth for each in history if member in each.votes]
    return (sum(marks) + 1) / (len(marks) + 2)


def _is_right(members: set[str], outcome: Outcome, weights: Weights) -> bool:
    votes = {member: label for member, label in outcome.votes.items() if member in members}
    return bool(votes) and vote(votes, weights) == outcome.truth
