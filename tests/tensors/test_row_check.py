import numpy as np
import pytest

from mms.core.signature import TensorSpec
from mms.tensors.row_check import RowCheck
from mms.tensors.row_trial import Trial
from mms.tensors.trial_rows import blank_row
from tests.support.system import wait_for

WEIGHTS = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
ROW = blank_row({"x": TensorSpec("float32", (-1, 4))})
SPLITTING = {
    "dense": lambda x: np.tanh(x @ WEIGHTS),
    "class": lambda x: (x @ WEIGHTS).argmax(axis=1),
    "sorted within a row": np.sort,
}
MIXING = {
    "sorted across rows": lambda x: np.sort(x, axis=0),
    "reversed": lambda x: x[::-1],
    "position": lambda x: x + np.arange(len(x))[:, None],
    "largest of all": lambda x: x / (1 + np.abs(x).max()),
    "first row for all": lambda x: np.repeat(x[:1], len(x), axis=0),
    "only in large batches": lambda x: x[::-1] if len(x) > 4 else x,
    "random": lambda x: x + np.random.default_rng().random(x.shape),
}


def checked(function, pads=False):
    notes = []
    check = RowCheck(Trial(lambda inputs, _: {"y": function(inputs["x"])}, ()), 8, pads, notes.append)
    check.try_made_up(ROW, 60)
    return check, notes


@pytest.mark.parametrize("name", SPLITTING)
def test_a_model_that_splits_is_cleared(name):
    check, notes = checked(SPLITTING[name])
    assert check.admits(check.cleared_layout(ROW), {"x": np.ones((8, 4), "float32")})
    assert notes == []


@pytest.mark.parametrize("name", MIXING)
def test_a_model_that_mixes_is_not(name):
    check, notes = checked(MIXING[name])
    assert (check.is_off, check.cleared_layout(ROW), len(notes)) == (True, None, 1)


def test_values_beyond_the_trial_are_tried_before_they_are_merged():
    check, notes = checked(lambda x: x * 0 if x.max() > 1e9 else x)
    huge = {"x": np.float32([[1, 2, 3, 4], [1e12, 0, 0, 0]])}
    layout = check.cleared_layout(huge)
    assert not check.admits(layout, huge)
    wait_for(lambda: check.learn(layout, huge, False) or notes)
    assert check.is_off


def test_rows_that_all_get_one_answer_prove_nothing_until_real_ones_differ():
    check, _ = checked(lambda x: (x == 42).any(axis=1))
    assert not check.cleared_layout(ROW)
    wait_for(lambda: check.offer({"x": np.float32([[42, 0, 0, 0]])}) or check.cleared_layout(ROW))


def test_a_shape_that_fails_when_merged_leaves_the_others_batched():
    check, notes = checked(lambda x: x if x.shape[1] == 4 else x.reshape(1, 2))
    narrow = {"x": np.float32([[1, 2]])}
    wait_for(lambda: check.offer(narrow) or any(each.is_refused for each in check._layouts.values()))
    assert (bool(check.cleared_layout(ROW)), check.cleared_layout(narrow), notes) == (True, None, [])


def fill_from_other_rows(x):
    """It refuses a missing value in every column but the third."""
    if np.isnan(x[:, [0, 1, 3]]).any():
        raise ValueError("missing")
    return np.where(np.isnan(x), np.nansum(x, axis=0), x)


def test_a_missing_value_that_is_filled_from_other_rows_is_found():
    check, _ = checked(lambda x: np.where(np.isnan(x), np.nansum(x, axis=0), x)[:, 1:])
    assert check.is_off


def test_a_missing_value_in_an_untried_column_is_tried_before_it_is_merged():
    check, notes = checked(fill_from_other_rows)
    rows = {"x": np.float32([[1, 2, 9, 4], [0, 0, np.nan, 0], [-9, 2, 3, 1], [1, 1, 1, 1], [2, 2, 2, 2]])}
    layout = check.cleared_layout(rows)
    assert (check.admits(layout, {"x": rows["x"][2:]}), check.admits(layout, rows)) == (True, False)
    wait_for(lambda: check.learn(layout, rows, False) or notes)
    assert check.is_off
