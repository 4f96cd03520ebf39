"""Which model and which of its versions answers a request."""

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mms.client.versions import route
from mms.ipc.state import ModelRecord, ModelStatus, WhilePending
from mms.settings.model import ModelSettings


def model(version=None, folders=(), status=ModelStatus.READY, slots=1, **settings):
    servables = {"m": list(folders)} if folders else {}
    return ModelRecord(
        f"m/{version}",
        "m",
        "",
        status,
        ModelSettings(**settings),
        version=version,
        servables=servables,
        slots=slots,
    )


def answers(models, version=None, count=1):
    """The version of the model, then that of the folder in it, for some requests in a row."""
    turn = itertools.count().__next__
    targets = [route(models, "m", version, turn) for _ in range(count)]
    return [each and (each.model.version, each.version) for each in targets]


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        pytest.param([model()], (None, None), id="the only one"),
        pytest.param([model("1.10"), model("1.9"), model()], ("1.10", None), id="numbers count, not digits"),
        pytest.param(
            [model("1"), model("2", status=ModelStatus.PENDING)], ("1", None), id="one that is ready"
        ),
        pytest.param([model("1", status=ModelStatus.FAILED)], ("1", None), id="a failed one, for its error"),
        pytest.param([model("1"), model("2", default_version="1")], ("1", None), id="a pinned model"),
        pytest.param([model(folders=[1, 2], default_version="1")], (None, 1), id="a pinned folder"),
        pytest.param([model("1", default_version="7"), model("2")], ("2", None), id="a pin on nothing"),
        pytest.param(
            [model("1", status=ModelStatus.FAILED), model("2", default_version="1")],
            ("2", None),
            id="a pin on a failure",
        ),
        pytest.param(
            [model("1", default_version="1"), model("2", version_policy="highest")],
            ("2", None),
            id="the latest policy",
        ),
    ],
)
def test_with_no_version_the_policy_decides(models, expected):
    assert answers(models) == [expected]


@pytest.mark.parametrize(
    ("models", "version", "expected"),
    [
        pytest.param([model("1"), model("2", default_version="2")], "1", ("1", None), id="against a pin"),
        pytest.param([model(folders=[1, 2])], "01", (None, 1), id="a folder"),
        pytest.param([model("a", folders=[1]), model("1")], "1", ("1", None), id="a model before a folder"),
        pytest.param([model(status=ModelStatus.PENDING, slots=0)], "3", (None, 3), id="files not yet read"),
        pytest.param([model(folders=[1, 2])], "3", None, id="an absent number"),
        pytest.param([model("1")], "one", None, id="an absent name"),
    ],
)
def test_a_named_version_is_looked_up(models, version, expected):
    assert answers(models, version) == [expected]


def test_round_robin_takes_the_ready_models_in_turn():
    models = [model("1"), model("2", status=ModelStatus.PENDING), model("3", version_policy="round_robin")]
    assert answers(models, count=3) == [("1", None), ("3", None), ("1", None)]


def test_round_robin_takes_the_folders_of_a_lone_model_in_turn():
    assert answers([model(folders=[1, 2], version_policy="round_robin")], count=3) == [
        (None, 1),
        (None, 2),
        (None, 1),
    ]


def weighted(traffic, key, failed=()):
    models = [
        model(each, status=ModelStatus.FAILED if each in failed else ModelStatus.READY, traffic=traffic)
        for each in "123"
    ]
    return route(models, "m", None, int, key).model.version


def test_keys_spread_as_the_weights_say():
    counts = Counter(weighted("1:70,2:30", str(key)) for key in range(2000))
    assert (counts.keys(), 520 < counts["2"] < 680) == ({"1", "2"}, True)


@given(st.text(min_size=1), st.integers(1, 98), st.integers(1, 98))
def test_a_growing_share_takes_no_key_back_and_a_failure_moves_only_its_own(key, one, other):
    low, high = (weighted(f"1:{100 - each},2:{each}", key) for each in sorted((one, other)))
    assert low <= high
    traffic = f"1:{one},2:{other},3:50"
    before, after = weighted(traffic, key), weighted(traffic, key, failed="3")
    assert after == before or (before == "3" and after != "3")


def test_after_a_restart_requests_wait_for_the_weighted_version():
    coming_back = model("1", status=ModelStatus.PENDING)
    coming_back.while_pending = WhilePending.WAIT
    assert answers([coming_back, model("2", traffic="1:100,2:0")]) == [("1", None)]
