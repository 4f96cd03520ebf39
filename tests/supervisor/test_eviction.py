from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mms.core.errors import Exhausted, Resource
from mms.supervisor.policy.eviction import Resident, can_help, choose_to_drain, choose_victims, idle

NOW = 100


def resident(key, last_served, loaded_at=1, is_busy=False, **held):
    return Resident(key, loaded_at, last_served, is_busy, Counter(model_slots=1, **held).__getitem__)


def short_of(resource, needed=None):
    return Exhausted("the GPU in this text means nothing", Resource(resource), needed)


RESIDENTS = [
    resident("graph", 30, memory=50, ports=2),
    resident("handler", 20, memory=10),
    resident("cuda", 40, memory=20, gpu_memory=70),
    resident("busy", 10, is_busy=True, memory=100, disk=5),
]


@pytest.mark.parametrize(
    ("resource", "needed", "victims", "helps"),
    [
        ("model_slots", None, ["handler"], True),
        ("ports", None, ["graph"], True),
        ("gpu_memory", None, ["cuda"], True),
        ("gpu_memory", 70, ["cuda"], True),
        ("gpu_memory", 71, [], False),
        ("memory", None, ["handler"], True),
        ("memory", 10, ["handler"], True),
        ("memory", 11, ["handler", "graph"], True),
        ("memory", 180, ["handler", "graph", "cuda"], True),
        ("memory", 181, [], False),
        ("disk", 5, [], True),
        ("processes", None, [], False),
    ],
)
def test_only_holders_go_and_only_if_that_can_help(resource, needed, victims, helps):
    shortage = short_of(resource, needed)
    assert (choose_victims(shortage, RESIDENTS, NOW), can_help(shortage, RESIDENTS)) == (victims, helps)


@pytest.mark.parametrize(
    ("age_s", "has_served", "is_evicted"),
    [(0.01, True, False), (0.5, True, True), (0.5, False, False), (1.5, False, True)],
)
def test_a_new_model_waits_for_its_callers(age_s, has_served, is_evicted):
    new = resident("new", NOW if has_served else 0, loaded_at=NOW - age_s)
    assert bool(choose_victims(short_of("model_slots"), [new], NOW)) == is_evicted


@given(st.lists(st.tuples(st.floats(2, 90), st.booleans(), st.integers(0, 9))), st.integers(1, 30))
def test_no_victim_is_busy_or_needless(rows, needed):
    residents = {
        str(number): resident(str(number), served, is_busy=is_busy, memory=held)
        for number, (served, is_busy, held) in enumerate(rows)
    }
    keys = choose_victims(short_of("memory", needed), list(residents.values()), NOW)
    held = [residents[key].holds(Resource.MEMORY) for key in keys]
    assert all(held)
    assert sum(held[:-1]) < needed
    assert not any(residents[key].is_busy for key in keys)


@pytest.mark.parametrize(
    ("resource", "chosen", "expected"),
    [
        ("model_slots", None, "first"),
        ("ports", None, "second"),
        ("disk", None, None),
        ("model_slots", "stuck", "stuck"),
        ("model_slots", "gone", "first"),
    ],
)
def test_the_earliest_holder_whose_requests_end_is_drained(resource, chosen, expected):
    busy = [
        resident("stuck", 2, loaded_at=1, is_busy=True, disk=1),
        resident("second", NOW - 0.1, loaded_at=6, is_busy=True, ports=2),
        resident("first", NOW - 0.1, loaded_at=5, is_busy=True),
    ]
    assert choose_to_drain(short_of(resource), busy, NOW, chosen) == expected


def test_a_busy_model_is_never_idle():
    assert idle(RESIDENTS, 70, NOW) == ["graph", "handler"]
