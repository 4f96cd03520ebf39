import pytest

from mms.supervisor.store.views import attempts


@pytest.mark.parametrize(
    ("versions", "fall_back", "ruled", "expected"),
    [
        ("", True, "", ""),
        ("1", True, "", "1"),
        ("321", False, "", "321 31 3"),
        ("321", False, "2", "321 32"),
        ("321", True, "", "321 31 3 21 2 1"),
        ("321", True, "1", "321 31 21 1 3 2"),
        ("54321", True, "", "54321 5321 5 4321 421 4 321 31 3 21 2"),
    ],
)
def test_the_order_in_which_versions_are_left_out(versions, fall_back, ruled, expected):
    assert ["".join(each) for each in attempts(list(versions), fall_back, set(ruled))] == expected.split()


def test_a_rule_names_a_folder_without_its_leading_zeros():
    assert attempts(["03", "02", "01"], False, {"2"}) == [("03", "02", "01"), ("03", "02")]
