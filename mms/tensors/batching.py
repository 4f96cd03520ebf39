"""Merge concurrent requests into one run. There is no thread here: a batch's oldest caller runs it."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from mms.core.errors import Code, StatusError
from mms.core.signature import Tensor, Tensors

_MAX_REMEMBERED_LAYOUTS = 1024


def _ignore_rows(_rows: int) -> None:
    pass


@dataclass(frozen=True, slots=True)
class BatchPolicy:
    max_size: int  # This counts rows.
    delay_s: float  # A batch waits at most this long for more requests.
    threads: int = 1  # This many batches run at once.
    max_queued_batches: int = 1024  # The queue holds the rows of this many full batches.
    allowed_sizes: tuple[int, ...] = ()  # A batch is filled up to the next of these.
    pad_variable_length: bool = False  # The model sees the zeros, so this can change its results.
    on_run: Callable[[int], object] = _ignore_rows  # This is told the rows of each run.


@dataclass(eq=False, slots=True)
class _Request:
    inputs: Tensors
    rows: int
    deadline: float  # This is infinite if there is none.
    wake: threading.Condition
    outcome: Tensors | Exception | None = None


@dataclass(eq=False, slots=True)
class _Batch:
    layout: Hashable | None  # Its members have this in common. None is for a request that runs alone.
    due: float
    members: list[_Request] = field(default_factory=list)
    rows: int = 0
    started: bool = False


class Batcher:
    """Batches the calls to one signature. It is thread-safe."""

    def __init__(self, policy: BatchPolicy, run: Callable[[Tensors, float | None], Tensors]) -> None:
        self._policy = policy
        self._run = run
        self._lock = threading.Lock()
        self._queue: list[_Batch] = []
        self._filling: dict[Hashable, _Batch] = {}
        self._unsplittable: set[Hashable] = set()  # The outputs of these layouts lost the batch dimension.
        self._queued_rows = 0
        self._running = 0
        self._in_flight = 0
        self._expected = 0  # This many requests were recently in flight, so no batch waits for more.
        self._last_finish = -math.inf

    def submit(self, inputs: Tensors, deadline: float | None) -> Tensors:
        """Block until these inputs have run, and return their outputs or raise their own failure."""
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
        return request.outcome

    def _measure(self, inputs: Tensors) -> tuple[Hashable | None, int]:
        """The layout that a batch's members must share, and the rows that the request takes in the queue."""
        lengths = {len(tensor) if tensor.ndim else 0 for tensor in inputs.values()}
        rows = lengths.pop() if len(lengths) == 1 else 0
        if not 0 < rows <= self._policy.max_size:
            return None, min(rows or 1, self._policy.max_size)
        padded = self._policy.pad_variable_length
        layout = frozenset((name, t.dtype, t.ndim if padded else t.shape[1:]) for name, t in inputs.items())
        return (None if layout in self._unsplittable else layout), rows

    def _enqueue(self, request: _Request, layout: Hashable | None) -> _Batch:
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
            batch = next((b for b in self._queue if now >= b.due or not self._may_grow(b)), None)
            if batch is None:
                return
            if self._may_grow(batch):  # The requests that it waited for did not come.
                self._expected = self._in_flight
            self._dequeue(batch)
            self._running += 1
            batch.started = True
            batch.members[0].wake.notify()

    def _may_grow(self, batch: _Batch) -> bool:
        has_room = self._filling.get(batch.layout) is batch and batch.rows < self._policy.max_size
        return has_room and self._in_flight < self._expected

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
                if now < batch.due:
                    until = min(until, batch.due)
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
            if batch.layout is not None and live:
                outcomes.update(self._run_merged(live, batch.layout))
            for member in batch.members:
                if member not in outcomes:
                    outcomes[member] = self._run_alone(member, batch.layout)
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

    def _run_merged(self, members: list[_Request], layout: Hashable) -> dict[_Request, Tensors]:
        """Each member's outputs, or nothing if they have to run alone."""
        rows = sum(member.rows for member in members)
        size = min((size for size in self._policy.allowed_sizes if size >= rows), default=rows)
        if len(members) == 1 and size == rows:
            return {}
        try:
            merged = {
                name: _merge([m.inputs[name] for m in members], size - rows) for name in members[0].inputs
            }
            self._policy.on_run(rows)
            outputs = self._run(merged, _optional(max(member.deadline for member in members)))
        except Exception:  # Running each alone shows which request is at fault.
            return {}
        if not self._check_splittable(outputs, size, layout):
            return {}
        shares, start = {}, 0
        for member in members:
            shares[member] = {name: tensor[start : start + member.rows] for name, tensor in outputs.items()}
            start += member.rows
        return shares

    def _run_alone(self, request: _Request, layout: Hashable | None) -> Tensors | Exception:
        if request.deadline <= time.monotonic():
            return _expired()
        try:
            self._policy.on_run(max(request.rows, 1))
            outputs = self._run(request.inputs, _optional(request.deadline))
        except Exception as error:
            return error
        if layout is not None:
            self._check_splittable(outputs, request.rows, layout)
        return outputs

    def _check_splittable(self, outputs: Tensors, rows: int, layout: Hashable) -> bool:
        """Remember a miss, because an output of fixed length could match a later batch's size by chance."""
        if all(tensor.shape[:1] == (rows,) for tensor in outputs.values()):
            return True
        if len(self._unsplittable) < _MAX_REMEMBERED_LAYOUTS:
            self._unsplittable.add(layout)
        return False


def _merge(parts: list[Tensor], filler_rows: int) -> Tensor:
    if len({part.shape[1:] for part in parts}) > 1:
        widest = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts), strict=True)]
        parts = [_pad(part, widest) for part in parts]
    # A real row is valid input for the model, which a row of zeros may not be.
    return np.concatenate(parts + [parts[0][:1]] * filler_rows)


def _pad(part: Tensor, row_shape: list[int]) -> Tensor:
    padded = np.full((len(part), *row_shape), b"" if part.dtype == object else 0, part.dtype)
    padded[tuple(map(slice, part.shape))] = part
    return padded


def _optional(deadline: float) -> float | None:
    return None if deadline == math.inf else deadline


def _expired() -> StatusError:
    return StatusError(Code.DEADLINE_EXCEEDED, "The deadline passed while the request waited for its batch")
