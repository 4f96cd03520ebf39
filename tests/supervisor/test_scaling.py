from hypothesis import given
from hypothesis import strategies as st

from mms.client.versions import order
from mms.supervisor.policy.scaling import Bounds, Demand, Scale, rescale

BOUNDS = Bounds(minimum=1, maximum=8, capacity=2, idle_s=10)


def follow(in_flight, bounds=BOUNDS, wanted=1):
    """The wanted count after each second's load, with instances that start at once."""
    scale, counts = Scale(wanted, 0), []
    for now, count in enumerate(in_flight, 1):
        scale = rescale(scale, bounds, Demand(scale.wanted, count, 0), now)
        counts.append(scale.wanted)
    return counts


def test_a_lasting_queue_doubles_the_pool_and_a_passing_one_does_not():
    assert follow([99] * 6) == [1, 2, 2, 4, 4, 8]
    assert follow([99, 0, 99, 0]) == [1, 1, 1, 1]


def test_the_pool_shrinks_to_what_was_needed_lately():
    assert follow([0, 5, *[0] * 18], wanted=8) == [8] * 9 + [3] * 10 + [1]


@given(st.lists(st.integers(0, 40), min_size=1), st.integers(0, 3), st.integers(3, 6))
def test_the_pool_stays_in_bounds_and_never_shrinks_below_its_load(loads, minimum, most):
    counts = follow(loads, Bounds(minimum, most, 2, 3), wanted=most)
    assert all(minimum <= count <= most for count in counts)
    for before, after, load in zip([most, *counts], counts, loads, strict=False):
        assert after >= before or 2 * after >= load


def test_versions_sort_by_their_numbers():
    assert sorted(["10", "1.10", "2", None, "1.9", "1"], key=order) == [None, "1", "1.9", "1.10", "2", "10"]
