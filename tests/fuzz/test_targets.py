import pytest

from mms.core.errors import Error
from tests.fuzz.seeds import SEEDS
from tests.fuzz.targets import TARGETS, refusals


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_passes_on_its_seeds_whole_and_cut_short(name):
    assert SEEDS[name]
    for seed in SEEDS[name]:
        TARGETS[name](seed)
        TARGETS[name](seed[: len(seed) // 2])


def test_a_server_error_is_not_a_refusal():
    with pytest.raises(Error), refusals():
        raise Error("broken")
