from hypothesis import given
from hypothesis import strategies as st

from mms.supervisor.policy import restart
from mms.supervisor.policy.restart import Exit

exits = st.builds(
    Exit, st.none() | st.floats(0, 9), st.sampled_from([1, -9, -11]), st.booleans(), st.booleans()
)


def test_a_model_that_never_starts_waits_ever_longer_up_to_a_cap():
    history, delays = [], []
    for _ in range(30):
        history = restart.remember(history, Exit(None))
        delays.append(restart.restart_delay_s(history))
    assert delays == sorted(delays)
    assert (delays[0], delays[-1]) == (0, 30)


@given(st.lists(exits), st.sampled_from([Exit(1, was_busy=True), Exit(1, -9, had_served=True)]))
def test_a_bad_request_or_an_outside_kill_is_not_the_models_failure(history, latest):
    history = restart.remember(history, latest)
    assert restart.consecutive_failures(history) == 0
    assert restart.restart_delay_s(history) <= 0.5


@given(st.lists(exits))
def test_a_long_life_clears_the_record(history):
    assert restart.restart_delay_s(restart.remember(history, Exit(restart.STABLE_AFTER_S))) == 0


def test_a_shortage_backs_off_and_is_not_the_models_failure():
    history = [Exit(None), *[Exit(None, was_shortage=True)] * 10]
    assert (restart.consecutive_failures(history), restart.restart_delay_s(history)) == (1, 30)
