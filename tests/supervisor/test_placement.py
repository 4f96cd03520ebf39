from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mms.core.errors import BadRequest, Exhausted
from mms.supervisor.policy.placement import CONTEXT_BYTES, choose, visible
from mms.supervisor.resources.gpus import Gpus
from mms.system import nvml

UUIDS = {0: "GPU-aa11", 1: "GPU-ab22", 2: "GPU-cc33"}
free_memory = st.dictionaries(st.integers(0, 7), st.integers(-10, 100), min_size=1)


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("-1", []),
        ("none", []),
        ("2, 0", [2, 0]),
        ("1,-1,0", [1]),
        ("1,7,0", [1]),
        ("GPU-cc33,0", [2, 0]),
        ("GPU-ab", [1]),
        ("GPU-a", []),
    ],
)
def test_an_inherited_variable_limits_the_gpus(variable, expected):
    assert visible(UUIDS, variable) == expected


@pytest.mark.parametrize(
    ("device", "free", "siblings", "expected"),
    [
        ("cpu", {0: 0}, [], None),
        ("auto", {}, [], None),
        ("auto", {0: 20, 1: 30}, [1], 1),
        ("auto", {0: 30, 1: 30}, [], 0),
        ("0", {0: 10, 1: 30}, [0], 0),
        ("0,2", {0: 50, 1: 90, 2: 20}, [0, None], 2),
        ("*", {0: 50, 1: 20}, [0, 1], 0),
        ("*", {0: 50, 1: 5}, [0], 0),
    ],
)
def test_choice(device, free, siblings, expected):
    assert choose(device, free, siblings, needs=10) == expected


@pytest.mark.parametrize(
    ("device", "free", "error", "words"),
    [
        ("*", {}, BadRequest, "has no GPU"),
        ("0", {}, BadRequest, "has no GPU"),
        ("0,3", {0: 50}, BadRequest, "no GPU 3"),
        ("auto", {0: 9, 1: -5}, Exhausted, "GPU 1 has 0 MiB free"),
        ("0", {0: 9, 1: 50}, Exhausted, "GPU 0 has"),
    ],
)
def test_refusal(device, free, error, words):
    with pytest.raises(error, match=words):
        choose(device, free, [], needs=10)


@given(free_memory, st.integers(0, 100))
def test_auto_takes_the_emptiest_gpu_unless_all_are_full(free, needs):
    if max(free.values()) < needs:
        with pytest.raises(Exhausted):
            choose("auto", free, [], needs)
    else:
        assert free[choose("auto", free, [], needs)] == max(free.values())


@given(free_memory, st.integers(1, 20))
def test_instances_spread_evenly_over_the_gpus_with_room(free, count):
    free[8] = 10
    placed = []
    for _ in range(count):
        placed.append(choose("*", free, placed, needs=10))
    shares = [Counter(placed)[gpu] for gpu in free if free[gpu] >= 10]
    assert sum(shares) == count
    assert max(shares) - min(shares) <= 1


def test_loads_under_way_count_until_they_end(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    monkeypatch.setattr(nvml, "uuids", lambda: UUIDS)
    monkeypatch.setattr(nvml, "free_bytes", lambda gpu: CONTEXT_BYTES + 100)
    monkeypatch.setattr(nvml, "total_bytes", lambda gpu: CONTEXT_BYTES + 100)
    gpus = Gpus()
    assert [gpus.count_for(each) for each in ("auto", "cpu", "*", "1", "1,2,1")] == [1, 1, 2, 1, 2]
    with gpus.place("auto", [], 100) as first, gpus.place("*", [], 100) as second:
        assert (first.gpu, first.required, second.gpu, second.required) == (1, False, 2, True)
        assert second.environment["CUDA_VISIBLE_DEVICES"] == UUIDS[2]
        with pytest.raises(Exhausted), gpus.place("auto", [], 0):
            pass
    with gpus.place("1", [], 100) as again:
        assert again.gpu == 1
