"""Voting, selection and adaptation."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mms.core.errors import Error
from mms.workflows import policy, voting
from mms.workflows.ballots import Ballot, Ballots
from mms.workflows.definition import Ensemble
from mms.workflows.policy import Learned, Outcome, Timing

ABC = Ensemble(("a", "b", "c"), latency_ms=100, accuracy=0.9, window=10)


def outcome(truth, **votes):
    return Outcome(votes, voting.vote(votes, {}), truth)


@pytest.mark.parametrize(
    ("votes", "weights", "winner"),
    [
        ({"a": 1, "b": 2, "c": 2}, {}, 2),
        ({"a": "x", "b": "y"}, {}, "x"),
        ({"a": 1, "b": 2, "c": 2}, {("a", 1): 0.9, ("b", 2): 0.2, ("c", 2): 0.3}, 1),
        ({"a": 1, "b": 2}, {("a", 1): 0.4, ("a", 2): 0.99}, 2),
    ],
)
def test_votes(votes, weights, winner):
    assert voting.vote(votes, weights) == winner


def test_labels_and_means():
    assert [voting.label_of(each) for each in ("x", [3], [0.1, 0.7, 0.2])] == ["x", 3, 1]
    assert voting.mean([{"p": [0, 2]}, {"p": [1, 4]}]) == {"p": [0.5, 3]}
    for wrong in ([[1], [1, 2]], [1, [1]], ["a", "a"], [{"a": 1}, {"b": 1}], [None, [1]]):
        with pytest.raises(Error, match="no mean"):
            voting.mean(wrong)


def test_a_weight_is_how_often_a_member_was_right_about_a_class():
    weights = policy.weigh([outcome(1, a=1), outcome(1, a=1), outcome(1, a=2)])
    assert weights == {("a", 1): 3 / 4, ("a", 2): 1 / 3}


@pytest.mark.parametrize(
    ("latencies", "dropped", "now", "asked"),
    [
        ({}, "", 0, "abc"),
        ({"b": 0.2}, "", 1, "ac"),
        ({"b": 0.2}, "", 5, "abc"),
        ({"b": 0.2}, "b", 5, "ac"),
        ({"a": 0.2}, "cb", 1, "b"),
        ({"a": 0.4, "b": 0.2, "c": 0.3}, "", 1, "b"),
    ],
)
def test_selection(latencies, dropped, now, asked):
    timings = {member: Timing(each, 0) for member, each in latencies.items()}
    assert policy.select(ABC, Learned(tuple(dropped)), timings, now) == list(asked)


def test_one_late_answer_is_forgiven_and_one_quick_answer_is_enough_to_return():
    once = policy.timed(Timing(0.02, 0), 0.2, 0.1, 1)
    twice = policy.timed(once, 0.2, 0.1, 2)
    assert once.latency_s < 0.1 < twice.latency_s
    assert policy.timed(twice, 0.02, 0.1, 9) == (0.02, 9)


def test_the_weakest_goes_while_the_target_holds_and_returns_when_it_does_not():
    learned = policy.learn(ABC, Learned(), [outcome(1, a=1, b=0, c=1)] * 9)
    assert not learned.dropped
    learned = policy.learn(ABC, learned, [outcome(1, a=1, b=0, c=1)])
    assert learned.dropped == ("b",)
    learned = policy.learn(ABC, learned, [outcome(1, a=1, c=1)] * 10)
    assert learned.dropped == ("b", "c")
    learned = policy.learn(ABC, learned, [outcome(1, a=0)] * 10)
    assert (learned.dropped, learned.accuracy) == (("b",), 0)


def test_a_member_that_the_target_needs_stays():
    rows = [outcome(1, a=0, b=1, c=1), outcome(1, a=1, b=0, c=1), outcome(1, a=1, b=1, c=0)] * 4
    assert not policy.learn(ABC, Learned(), rows).dropped


@given(st.lists(st.lists(st.tuples(*[st.integers(0, 1)] * 4), max_size=4), max_size=12), st.floats(0, 1))
def test_any_feedback_leaves_a_member_and_changes_one_at_a_time(batches, target):
    ensemble, learned = replace(ABC, method="weighted_vote", accuracy=target, window=2), Learned()
    for rows in batches:
        before = learned
        learned = policy.learn(ensemble, learned, [outcome(truth, a=a, b=b, c=c) for truth, a, b, c in rows])
        assert policy.active(ensemble, learned)
        assert len(set(before.dropped) ^ set(learned.dropped)) <= 1
        assert all(0 < each < 1 for each in learned.weights.values())


def test_memory_is_bounded():
    rows = [outcome(each, a=each) for each in range(policy.HISTORY_ROWS + 5)]
    assert len(policy.learn(ABC, Learned(), rows).weights) == policy.HISTORY_ROWS
    ballots = Ballots(4)
    for reply in "xyz":
        ballots.put(reply, [Ballot({"a": 1}, 1)] * 2)
    assert [bool(ballots.get(each)) for each in "xyz"] == [False, True, True]
