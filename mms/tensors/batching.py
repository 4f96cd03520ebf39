"""Merge concurrent requests into one run, if a RowCheck allows it. A batch's oldest caller runs it."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from mms.core.errors import Code, StatusError
from mms.core.signature import Tensors, TensorSpec
from mms.tensors import merging, trial_rows
from mms.tensors.row_check import Layout, RowCheck
from mms.tensors.row_trial import Trial

_FIRST_TRIAL_S = 1.0  # A load waits this long for it. Requests run alone until it ends.
_GATHER_S = 0.005  # A batch that could start waits at most this long for requests that have arrived.


def _ignore(*_arguments: object) -> None:
    pass


@dataclass(frozen=True, slots=True)
class BatchPolicy:
    max_size: int  # This counts rows.
    delay_s: float  # A batch waits at most this long for more requests.
    threads: int = 1  # This many batches run at once.
    max_queued_batches: int = 1024  # The queue holds the rows of this many full batches.
    allowed_sizes: tuple[int, ...] = ()  # A batch is filled up to the next of these.
    pad_variable_length: bool = False  # It applies only if the zeros do not change the model's answers.
    on_run: Callable[[int], object] = _ignore  # This is told the rows of each run for callers.
    # This says whether requests have reached the process, and are about to be read.
    has_backlog: Callable[[], bool] = field(default=bool, compare=False)
    # This is told what is not batched, and why.
    report: Callable[[str, str | None], object] = field(default=_ignore, compare=False)


@dataclass(eq=False, slots=True)
class _Request:
    inputs: Tensors
    rows: int
    deadline: float  # This is infinite if there is none.
    wake: threading.Condition
    outcome: Tensors | Exception | None = None


@dataclass(eq=False, slots=True)
class _Batch:
    layout: Layout | None  # Its members have this in common. None is for a request that runs alone.
    due: float
    members: list[_Request] = field(default_factory=list)
    rows: int = 0
    started: bool = False
    gathers_until: float | None = None


class Batcher:
    """Batches the calls to one signature, which reports call `subject`. It is thread-safe."""

    def __init__(self, policy: BatchPolicy, run: merging.Run, subject: str = "") -> None:
        self.check = RowCheck(
            Trial(run, policy.allowed_sizes),
            policy.max_size,
            policy.pad_variable_length,
            lambda reason: policy.report(subject, reason),
        )
        self._policy = policy
        self._run = run
        self._lock = threading.Lock()
        self._queue: list[_Batch] = []
        self._filling: dict[Layout | None, _Batch] = {}
        self._queued_rows = 0
        self._running = 0
        self._in_flight = 0
        self._expected = 0  # This many requests were recently in flight, so no batch waits for more.
        self._last_finish = -math.inf

    def try_made_up(self, specs: Mapping[str, TensorSpec]) -> None:
        if row := trial_rows.blank_row(specs):
            self.check.try_made_up(row, _FIRST_TRIAL_S)

    def __call__(self, inputs: Tensors, deadline: float | None) -> Tensors:
        """Block until these inputs have run, and return their outputs or raise their own failure."""
        if self.check.is_off:
            return self._run_unmerged(inputs, deadline)
        layout, rows = self._measure(inputs)
        request = _Request(
            inputs, rows, math.inf if deadline is None else deadline, threading.Condition(self._lock)
        )
        with self._lock:
            batch = self._enqueue(request, layout)
            leads = self._wait(request, batch)
        if leads:
            self._lead(batch)
        assert request.outcome is not None
        if isinstance(request.outcome, Exception):
            raise request.outcome
        could_merge = (self._expected > 1 or self._policy.allowed_sizes) and rows == merging.count_rows(
            inputs
        )
        if layout is None and could_merge:
            self.check.offer(inputs)
        return request.outcome

    def _measure(self, inputs: Tensors) -> tuple[Layout | None, int]:
        """The layout that a batch's members must share, and the rows that the request takes in the queue."""
        rows = merging.count_rows(inputs)
        if not 0 < rows <= self._policy.max_size:
            return None, min(rows or 1, self._policy.max_size)
        return self.check.cleared_layout(inputs), rows

    def _enqueue(self, request: _Request, layout: Layout | None) -> _Batch:
        policy, now = self._policy, time.monotonic()
        if request.deadline <= now:
            raise _expired()
        if self._queued_rows + request.rows > policy.max_queued_batches * policy.max_size:
            raise StatusError(Code.UNAVAILABLE, "The batch scheduling queue is full")
        if not self._in_flight and now - self._last_finish > policy.delay_s:
            self._expected = 0
        self._in_flight += 1
        self._expected = max(self._expected, self._in_flight)
        self._queued_rows += request.rows

        batch = self._filling.get(layout)
        if batch is None or batch.rows + request.rows > policy.max_size:
            batch = _Batch(layout, due=now + policy.delay_s)
            self._queue.append(batch)
            if layout is not None:
                self._filling[layout] = batch
        batch.members.append(request)
        batch.rows += request.rows
        self._start_ready_batches(now)
        return batch

    def _start_ready_batches(self, now: float) -> None:
        while self._running < self._policy.threads:
            due = (each for each in self._queue if now >= each.due or not self._may_grow(each))
            batch = next((each for each in due if not self._gathers(each, now)), None)
            if batch is None:
                return
            if self._may_grow(batch):  # The requests that it waited for did not come.
                self._expected = self._in_flight
            self._dequeue(batch)
            self._running += 1
            batch.started = True
            batch.members[0].wake.notify()

    def _may_grow(self, batch: _Batch) -> bool:
        return self._has_room(batch) and self._in_flight < self._expected

    def _gathers(self, batch: _Batch, now: float) -> bool:
        """A run that holds the interpreter's lock keeps requests from being read, so they go first."""
        if not (self._has_room(batch) and self._policy.has_backlog()):
            return False
        if batch.gathers_until is None:
            batch.gathers_until = now + _GATHER_S
            batch.members[0].wake.notify()  # The leader must not sleep past that.
        return now < batch.gathers_until

    def _has_room(self, batch: _Batch) -> bool:
        return self._filling.get(batch.layout) is batch and batch.rows < self._policy.max_size

    def _dequeue(self, batch: _Batch) -> None:
        self._queue.remove(batch)
        self._queued_rows -= batch.rows
        if self._filling.get(batch.layout) is batch:
            del self._filling[batch.layout]

    def _wait(self, request: _Request, batch: _Batch) -> bool:
        """Return True when the caller must run the batch, or False when another has run it."""
        while request.outcome is None:
            now, until = time.monotonic(), request.deadline
            if batch.members[0] is request:
                if not batch.started:
                    self._start_ready_batches(now)
                if batch.started:
                    return True
                until = min([until, *(each for each in (batch.due, batch.gathers_until or 0) if now < each)])
            if now >= request.deadline:
                if not batch.started:
                    self._withdraw(request, batch)
                raise _expired()
            request.wake.wait(min(until - now, threading.TIMEOUT_MAX))
        return False

    def _withdraw(self, request: _Request, batch: _Batch) -> None:
        batch.members.remove(request)
        batch.rows -= request.rows
        self._queued_rows -= request.rows
        self._in_flight -= 1
        if batch.members:
            batch.members[0].wake.notify()  # It may have become the leader.
        else:
            self._dequeue(batch)

    def _lead(self, batch: _Batch) -> None:
        outcomes: dict[_Request, Tensors | Exception] = {}
        try:
            now = time.monotonic()
            live = [member for member in batch.members if member.deadline > now]
            merged, is_admitted = self._merge(live) if batch.layout and live else None, False
            if batch.layout and merged and (is_admitted := self.check.admits(batch.layout, merged)):
                outcomes.update(self._run_merged(live, batch.layout, merged))
            for member in batch.members:
                if member not in outcomes:
                    outcomes[member] = self._run_alone(member)
            if batch.layout and merged and not any(isinstance(outcomes[each], Exception) for each in live):
                self.check.learn(batch.layout, merged, is_admitted)
        finally:
            with self._lock:
                for member in batch.members:
                    if member in outcomes:
                        member.outcome = outcomes[member]
                    else:
                        member.outcome = StatusError(Code.ABORTED, "The batch was interrupted")
                    member.wake.notify()
                self._running -= 1
                self._in_flight -= len(batch.members)
                self._last_finish = time.monotonic()
                self._start_ready_batches(self._last_finish)

    def _merge(self, members: list[_Request]) -> Tensors | None:
        """None if there is nothing to merge, or no memory for it."""
        rows = sum(member.rows for member in members)
        filler_rows = merging.filled_size(rows, self._policy.allowed_sizes) - rows
        with contextlib.suppress(MemoryError):
            if len(members) > 1 or filler_rows:
                return merging.merge([member.inputs for member in members], filler_rows)
        return None

    def _run_merged(
        self, members: list[_Request], layout: Layout, merged: Tensors
    ) -> dict[_Request, Tensors]:
        """Each member's outputs, or nothing if they have to run alone."""
        counts, size = [member.rows for member in members], merging.count_rows(merged)
        try:
            self._policy.on_run(sum(counts))
            outputs = self._run(merged, _optional(max(member.deadline for member in members)))
        except Exception:  # Running each alone shows which request is at fault.
            return {}
        if not self.check.can_split(layout, outputs, size):
            return {}
        return dict(zip(members, merging.split(outputs, counts), strict=True))

    def _run_alone(self, request: _Request) -> Tensors | Exception:
        if request.deadline <= time.monotonic():
            return _expired()
        try:
            return self._run_unmerged(request.inputs, _optional(request.deadline))
        except Exception as error:
            return error

    def _run_unmerged(self, inputs: Tensors, deadline: float | None) -> Tensors:
        self._policy.on_run(min(merging.count_rows(inputs) or 1, self._policy.max_size))
        return merging.run_alone(self._run, inputs, deadline, self._policy.allowed_sizes)


def _optional(deadline: float) -> float | None:
    return None if deadline == math.inf else deadline


def _expired() -> StatusError:
    return StatusError(Code.DEADLINE_EXCEEDED, "The deadline passed while the request waited for its batch")
