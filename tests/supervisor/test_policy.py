from hypothesis import given
from hypothesis import strategies as st

from mms.supervisor.policy import restart
from mms.supervisor.policy.restart import Death

deaths = st.builds(
    Death, st.none() | st.floats(0, 9), st.sampled_from([1, -9, -11]), st.booleans(), st.booleans()
)


def test_a_model_that_never_starts_waits_ever_longer_up_to_a_cap():
    streak, delays = [], []
    for _ in range(30):
        streak = restart.remember(streak, Death(None))
        delays.append(restart.restart_delay_s(streak))
    assert delays == sorted(delays)
    assert (delays[0], delays[-1]) == (0, 30)


@given(st.lists(deaths), st.sampled_from([Death(1, was_busy=True), Death(1, -9, had_served=True)]))
def test_a_bad_request_or_an_outside_kill_is_no_strike(streak, death):
    streak = restart.remember(streak, death)
    assert restart.strikes(streak) == 0
    assert restart.restart_delay_s(streak) <= 0.5


@given(st.lists(deaths))
def test_a_long_life_clears_the_record(streak):
    assert restart.restart_delay_s(restart.remember(streak, Death(restart.STABLE_AFTER_S))) == 0


def test_a_shortage_backs_off_and_is_no_strike():
    streak = [Death(None), *[Death(None, lacked_room=True)] * 10]
    assert (restart.strikes(streak), restart.restart_delay_s(streak)) == (1, 30)
