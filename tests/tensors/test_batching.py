import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.tensors.batching import Batcher, BatchPolicy
from tests.support.system import wait_for

FOREVER_S = 3600  # A test that waits for this delay hangs.


def double(x):
    if (x < 0).any():
        raise InvalidArgument("negative")
    return x * 2


class TrustingCheck:
    """It clears every layout, so that these tests see the queue alone. test_row_check.py has the trials."""

    is_off = False

    def __init__(self, pads):
        self._pads = pads

    def cleared_layout(self, inputs):
        return tuple(
            (name, each.dtype, each.ndim if self._pads else each.shape[1:]) for name, each in inputs.items()
        )

    def admits(self, layout, merged):
        return True

    def offer(self, inputs):
        pass

    def learn(self, layout, merged, was_admitted):
        pass

    def can_split(self, layout, outputs, rows):
        return all(each.shape[:1] == (rows,) for each in outputs.values())


def trusting(policy, run):
    batcher = Batcher(policy, run)
    batcher.check = TrustingCheck(policy.pad_variable_length)
    return batcher


class Held:
    """A batcher whose only thread is kept busy until `release`, so that requests pile up in order."""

    def __init__(self, function=double, max_size=8, delay_s=0, **policy):
        self.shapes = []
        self._function = function
        self._gate = threading.Event()
        self._pool = ThreadPoolExecutor(16)
        self._batcher = trusting(BatchPolicy(max_size, delay_s, **policy), self._run)
        self._enqueue({"hold": np.array(0)}, None)

    def _run(self, inputs, deadline):
        if "hold" in inputs:
            assert self._gate.wait(30)
            return {}
        self.shapes.append(inputs["x"].shape)
        return {"y": np.asarray(self._function(inputs["x"]))}

    def _enqueue(self, inputs, deadline):
        future = self._pool.submit(self._batcher, inputs, deadline)
        wait_for(
            lambda: future.done() or self._is_queued(inputs) or ("hold" in inputs and self._batcher._running)
        )
        return future

    def _is_queued(self, inputs):
        with self._batcher._lock:
            return any(member.inputs is inputs for batch in self._batcher._queue for member in batch.members)

    def submit(self, x, deadline=None):
        return self._enqueue({"x": np.asarray(x)}, deadline)

    def release(self):
        self._gate.set()
        self._pool.shutdown()


def run_together(held, *requests):
    futures = [held.submit(x) for x in requests]
    held.release()
    return [future.exception() or future.result()["y"].tolist() for future in futures]


def test_a_lone_caller_never_waits():
    batcher = Batcher(BatchPolicy(8, FOREVER_S), lambda inputs, _: inputs)
    assert [batcher({"x": np.array([n])}, None)["x"][0] for n in range(3)] == [0, 1, 2]


def test_a_batch_takes_in_the_requests_that_are_about_to_be_read(monkeypatch):
    monkeypatch.setattr("mms.tensors.batching._GATHER_S", FOREVER_S)
    unread, sizes = [1], []
    policy = BatchPolicy(8, 0, on_run=sizes.append, has_backlog=lambda: bool(unread))
    batcher = trusting(policy, lambda inputs, _: inputs)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(batcher, {"x": np.array([0])}, time.monotonic() + 30)
        wait_for(lambda: batcher._queued_rows or first.done())
        assert batcher({"x": np.array([unread.pop()])}, None)["x"].tolist() == [1]
    assert (first.result()["x"].tolist(), sizes) == ([0], [2])


def test_a_backlog_that_never_joins_does_not_hold_a_batch_for_ever():
    held = Held(has_backlog=lambda: True)
    assert run_together(held, [1], [[2, 3]]) == [[2], [[4, 6]]]


def test_requests_merge_up_to_the_size_limit():
    held = Held(max_size=3)
    assert run_together(held, [1], [2, 3], [4]) == [[2], [4, 6], [8]]
    assert held.shapes == [(3,), (1,)]


@settings(max_examples=15)
@given(
    st.lists(
        hnp.arrays(st.sampled_from(["int8", "uint8"]), st.sampled_from([(), 0, 1, 2, 9, (1, 2)])), max_size=5
    )
)
def test_any_mix_gets_its_unbatched_results(requests):
    assert run_together(Held(np.negative, allowed_sizes=(4, 8)), *requests) == [
        (-x).tolist() for x in requests
    ]


def test_a_bad_request_does_not_fail_its_mates():
    first, bad, last = run_together(Held(), [1], [-1], [2])
    assert (first, str(bad), last) == ([2], "negative", [4])


def test_an_output_without_the_batch_dimension_is_computed_alone():
    assert run_together(Held(np.sum), [1, 2], [3]) == [3, 3]


def test_padding():
    held = Held(allowed_sizes=(4, 8), pad_variable_length=True)
    assert run_together(held, [[1]], [[2, 3]]) == [[[2, 0]], [[4, 6]]]
    assert held.shapes == [(4, 2)]


def test_a_full_queue_is_unavailable():
    *served, refused = run_together(Held(max_size=2, max_queued_batches=1), [1], [2], [3])
    assert served == [[2], [4]]
    assert refused.code is Code.UNAVAILABLE


def test_an_expired_leader_is_dropped_and_its_mate_still_runs():
    held = Held()
    leader = held.submit([1, 1], time.monotonic() + 0.3)
    mate = held.submit([2])
    with pytest.raises(StatusError) as caught:
        leader.result()
    held.release()
    assert caught.value.code is Code.DEADLINE_EXCEEDED
    assert mate.result()["y"].tolist() == [4]
    assert held.shapes == [(1,)]


def test_a_batch_waits_for_recent_company_and_no_longer():
    held = Held(delay_s=FOREVER_S)
    first = held.submit([1])
    held._gate.set()
    wait_for(lambda: held._batcher._in_flight == 1)
    assert run_together(held, [2]) == [[4]]
    assert first.result()["y"].tolist() == [2]
    assert held.shapes == [(2,)]


@pytest.mark.parametrize("threads", [1, 3])
def test_closed_loop_clients_each_get_their_own_rows(threads):
    sizes = []

    def run(inputs, deadline):
        sizes.append(len(inputs["x"]))
        time.sleep(0.001)  # This releases the GIL, as a model does.
        return inputs

    batcher = trusting(BatchPolicy(8, 0.005, threads), run)
    with ThreadPoolExecutor(32) as pool:
        results = pool.map(lambda n: batcher({"x": np.array([n])}, None)["x"].item(), range(1000))
    assert list(results) == list(range(1000))
    assert sum(sizes) == 1000
    assert max(sizes) == 8
