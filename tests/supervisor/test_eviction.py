from hypothesis import given
from hypothesis import strategies as st

from mms.supervisor.policy.eviction import Resident, idle, must_yield, victim

times = st.floats(0, 100)
residents = st.lists(
    st.builds(Resident, st.text(min_size=1), times, times, st.integers(0, 2)), unique_by=lambda each: each.key
)


@given(residents)
def test_the_victim_is_the_least_recently_used_of_the_free(everyone):
    free = {each.key: each.last_used for each in everyone if not each.in_flight}
    key = victim(everyone, now=200)
    assert free[key] == min(free.values()) if free else key is None
    assert set(idle(everyone, 100, now=200)) == set(free)


def test_a_new_model_waits_for_its_callers():
    assert victim([Resident("new", 10, 0, 0)], now=10.5) is None
    assert victim([Resident("new", 10, 10.1, 0)], now=10.5) == "new"


def test_only_a_model_whose_requests_end_is_asked_to_yield():
    stuck, busy = Resident("stuck", 1, 2, 1), Resident("busy", 5, 9.9, 3)
    assert (must_yield([stuck], now=10), must_yield([stuck, busy], now=10)) == (None, "busy")


def test_a_model_with_slow_requests_keeps_yielding():
    slow = [Resident("slow", 1, 7.5, 1)]
    assert must_yield(slow, now=10, chosen=must_yield(slow, now=8)) == "slow"
    assert must_yield(slow, now=10, chosen="gone") is None
