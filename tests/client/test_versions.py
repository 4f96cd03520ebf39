"""Which model and which of its versions answers a request."""

import itertools

import pytest

from mms.client.versions import route
from mms.ipc.state import ModelRecord, ModelStatus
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
