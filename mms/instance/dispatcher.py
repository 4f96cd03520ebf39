"""Runs an instance's requests on a pool of threads that grows on demand."""

import contextlib
import math
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import monotonic
from typing import Any

from mms.catalog import OWN_GRPC, V2_METADATA
from mms.core.errors import DeadlineExceeded, Error, to_wire
from mms.instance import backlog, metrics, thread_pools, user_code
from mms.instance.fork_guard import exit_if_forked
from mms.instance.listener import QueuedRequest, RequestListener
from mms.instance.loaded_model import LoadedModel
from mms.instance.reader_lock import ReaderLock
from mms.instance.user_code import running
from mms.ipc.counters import RunningRequests
from mms.ipc.frames import Header
from mms.ipc.messages import NOT_TRAFFIC, Response, pack_response
from mms.ipc.plan import InstanceSpec
from mms.system import processes

_WAITING = math.inf  # As a request's start time, this says that it waits for a reader, and cannot overrun.
_MIN_GRPC_READER_S = 60.0


class Dispatcher:
    """The thread that reads a request also runs it, so no request is handed between threads."""

    def __init__(self, spec: InstanceSpec, model: LoadedModel, running_requests: RunningRequests) -> None:
        plan = spec.plan
        self._model, self._running = model, running_requests
        self._listener = RequestListener(spec.paths.socket(spec.id), plan.settings.timeout)
        # Tensors are batched across threads, so those must run side by side however quick they are.
        self._reader = ReaderLock(plan.threads, plan.settings.batch_size == 1, self._start_thread)
        self._batch_size, self._batch_delay_s = plan.requests_per_call, plan.settings.max_batch_delay / 1000
        self._grpc_reader_s = max(plan.settings.timeout, _MIN_GRPC_READER_S)
        self._busy: set[int] = set()
        self._begun: set[int] = set()  # The replies in these slots have begun, with `Request.send_part`.
        self._finishing = False
        backlog.watch(lambda: bool(self._listener.queue) and len(self._busy) < plan.threads)
        metrics.timers(None)  # The series exist before the first request.

    def work(self, thread: int = 0) -> None:
        """Serve for ever."""
        serve = self._serve if self._batch_size == 1 else self._serve_batch
        reader, take, queue, busy = self._reader, self._listener.take, self._listener.queue, self._busy
        try:
            thread_pools.enter_thread()
            reader.acquire(thread)
            while True:
                item = take()
                assert item
                work: Any = item if self._batch_size == 1 else self._fill([item])
                busy.add(thread)
                if self._finishing:
                    busy.discard(thread)
                    threading.Event().wait()
                has_lock = reader.run(serve, thread * self._batch_size, work, bool(queue))
                busy.discard(thread)
                if not has_lock:
                    reader.acquire(thread)
        except SystemExit as stop:
            processes.exit_now(stop.code if isinstance(stop.code, int) else 1)
        except BaseException:
            traceback.print_exc()
            processes.exit_now(1)  # The supervisor then replaces this instance.

    def finish(self) -> None:
        """Start nothing more, and wait for what is running. Senders take the rest elsewhere."""
        self._finishing = True
        while self._busy:
            time.sleep(0.005)

    def _start_thread(self, thread: int) -> None:
        threading.Thread(target=self.work, args=(thread,), daemon=True).start()

    def _fill(self, items: list[QueuedRequest]) -> list[QueuedRequest]:
        """Time in the queue counts toward the delay, and no request waits away most of its timeout."""
        first = items[0]
        until = first.sent + min(self._batch_delay_s, (first.request.deadline - first.sent) / 2)
        while len(items) < self._batch_size and (item := self._listener.take(until)):
            items.append(item)
        return items

    def _serve(self, slot: int, item: QueuedRequest) -> None:
        now, request = monotonic(), item.request
        queue_time, compute_time = metrics.timers(
            NOT_TRAFFIC if request.operation == V2_METADATA else request.version_name
        )
        queue_time.observe(now - item.sent)
        if now >= request.deadline:
            self._reply(slot, item, DeadlineExceeded("The request timed out in the model's queue."))
            return
        self._running.begin(slot, item.request_number, now)
        running.requests = requests = [request]
        request.send_part = partial(self._send_part, ((slot, item),), slot, item)
        try:
            result = self._model.answer(request)
        except Exception as cause:
            result = user_code.as_error(cause)
        exit_if_forked()
        compute_time.observe(monotonic() - now)
        self._reply(slot, item, result)
        if type(result) is Response and result.after_response:
            self._follow_up(slot, item, result.after_response)
        requests.clear()  # An idle thread must not keep the body.

    def _serve_batch(self, first_slot: int, items: list[QueuedRequest]) -> None:
        batch = []
        for slot, item in enumerate(items, first_slot):
            if item.request.operation not in self._model.handled or monotonic() >= item.request.deadline:
                self._serve(slot, item)
            else:
                batch.append((slot, item))
        if not batch:
            return
        now = monotonic()
        for slot, item in batch:
            metrics.timers(item.request.version_name)[0].observe(now - item.sent)
            self._running.begin(slot, item.request_number, now)
            item.request.send_part = partial(self._send_part, batch, slot, item)
        running.requests = requests = [item.request for _, item in batch]
        try:
            results = self._model.handle(requests)
        except Exception as cause:
            results = [user_code.as_error(cause)] * len(batch)
        exit_if_forked()
        took = monotonic() - now
        metrics.note_batch(len(batch))
        # Streams go last, so that no whole reply waits for one.
        answered = sorted(zip(batch, results, strict=True), key=lambda each: _is_stream(each[1]))
        if _is_stream(answered[-1][1]):
            for slot, item in batch:
                self._running.begin(slot, item.request_number, _WAITING)
        for (slot, item), result in answered:
            metrics.timers(item.request.version_name)[1].observe(took)
            self._reply(slot, item, result)
        for (slot, item), result in answered:
            if isinstance(result, Response) and result.after_response:
                self._follow_up(slot, item, result.after_response)
        requests.clear()

    def _follow_up(self, slot: int, item: QueuedRequest, work: Callable[[], object]) -> None:
        self._running.begin(slot, item.request_number, monotonic())
        try:
            work()
        except Exception as cause:
            user_code.report(cause)
        exit_if_forked()
        self._running.end(slot)

    def _reply(self, slot: int, item: QueuedRequest, result: Response | Error) -> None:
        item.request.send_part = None  # It refers to the request, and a cycle would keep the body.
        if isinstance(result, Response):
            head = {} if slot in self._begun else pack_response(result)
            is_kept, is_streamed = item.request.may_copy, not head or not isinstance(result.body, bytes)
            if is_kept and not is_streamed:
                self._model.recent.add(item.request, result)
            try:
                if isinstance(result.body, bytes):
                    _send(item, head, result.body)
                else:
                    # The front end hangs up on a client that reads too slowly. gRPC has no such rule.
                    limit = self._grpc_reader_s if item.request.operation == OWN_GRPC else None
                    with self._listener.sending_within(item.channel, limit):
                        self._stream(slot, item, head, result.body)
                if is_kept and is_streamed and result.status < 300:
                    self._model.recent.add(item.request, None)
            except Exception as cause:
                result = user_code.as_error(cause)
        if isinstance(result, Error):
            _send(item, to_wire(result))
        self._begun.discard(slot)
        self._running.end(slot)

    def _send_part(
        self, call: Sequence[tuple[int, QueuedRequest]], slot: int, item: QueuedRequest, part: Response
    ) -> bool:
        """While one caller reads, all the requests of the `call` wait, and none of them can overrun."""
        head = {} if slot in self._begun else pack_response(part)
        self._begun.add(slot)
        for place, each in call:
            self._running.begin(place, each.request_number, _WAITING)
        with self._listener.sending_within(item.channel, None):
            is_sent = _send(item, head | {"more": True}, part.read())
        for place, each in call:
            self._running.begin(place, each.request_number, monotonic())
        return is_sent

    def _stream(self, slot: int, item: QueuedRequest, head: Header, chunks: Iterator[bytes]) -> None:
        """The head goes with the first chunk, so a generator that fails at once still gets its status."""
        self._running.begin(slot, item.request_number, monotonic())
        try:
            for chunk in chunks:
                exit_if_forked()
                self._running.begin(slot, item.request_number, _WAITING)
                if not _send(item, head | {"more": True}, chunk):
                    return
                self._running.begin(slot, item.request_number, monotonic())
                head = {}
            exit_if_forked()
            self._running.begin(slot, item.request_number, _WAITING)
            _send(item, head)
        finally:
            exit_if_forked(1)
            self._running.begin(slot, item.request_number, monotonic())
            if close := getattr(chunks, "close", None):
                close()


def _is_stream(result: Response | Error) -> bool:
    return isinstance(result, Response) and not isinstance(result.body, bytes)


def _send(item: QueuedRequest, header: Header, body: bytes = b"") -> bool:
    """Every frame of a reply leaves here. Returns False if the sender has gone or stopped reading."""
    exit_if_forked()
    header["request_number"] = item.request_number
    try:
        item.channel.send(header, body)
    except OSError:
        with contextlib.suppress(OSError):
            item.channel.socket.shutdown(socket.SHUT_RDWR)
        return False
    return True
