"""Runs the requests of the inbox on a pool of threads that grows on demand."""

import contextlib
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

from mms.core.errors import DeadlineExceeded, Error
from mms.core.tfs_routes import parse_route
from mms.instance import metrics, user_code
from mms.instance.conventions import BatchHandler
from mms.instance.fork_guard import exit_if_forked
from mms.instance.listener import QueuedRequest, RequestListener
from mms.instance.reader_lock import ReaderLock
from mms.instance.user_code import running
from mms.ipc import metric_files
from mms.ipc.counters import RunningRequests
from mms.ipc.frames import Header
from mms.ipc.messages import GRPC, Request, Response, pack_response
from mms.ipc.plan import InstanceSpec
from mms.system import processes
from mms.tensors.runtime import Runtime


class Dispatcher:
    """The thread that reads a request also runs it, so no request is handed between threads."""

    def __init__(
        self, spec: InstanceSpec, runtime: Runtime, handler: BatchHandler, activity: RunningRequests
    ) -> None:
        plan = spec.plan
        self._runtime, self._handler, self._activity = runtime, handler, activity
        self._listener = RequestListener(spec.paths.socket(spec.id), plan.settings.timeout)
        # Tensors are batched across threads, so those must run side by side however quick they are.
        self._reader = ReaderLock(plan.threads, plan.settings.batch_size == 1, self._start_thread)
        self._batch_size, self._batch_delay_s = plan.requests_per_call, plan.settings.max_batch_delay / 1000
        self._busy: set[int] = set()
        self._finishing = False
        self._queue_time = metrics.histogram("mms_queue_seconds", metric_files.SECONDS)
        self._compute_time = metrics.histogram("mms_compute_seconds", metric_files.SECONDS)

    def work(self, thread: int = 0) -> None:
        """Serve for ever."""
        serve = self._serve if self._batch_size == 1 else self._serve_batch
        turns, take, queue, busy = self._reader, self._listener.take, self._listener.queue, self._busy
        try:
            turns.take(thread)
            while True:
                job = take()
                assert job
                work: Any = job if self._batch_size == 1 else self._fill([job])
                busy.add(thread)
                if self._finishing:
                    busy.discard(thread)
                    threading.Event().wait()
                has_turn = turns.run(serve, thread * self._batch_size, work, bool(queue))
                busy.discard(thread)
                if not has_turn:
                    turns.take(thread)
        except SystemExit as stop:
            processes.exit_now(stop.code if isinstance(stop.code, int) else 1)
        except BaseException:
            traceback.print_exc()
            processes.exit_now(1)  # better replaced than short of a thread

    def finish(self) -> None:
        """Start nothing more, and wait for what is running. Senders take the rest elsewhere."""
        self._finishing = True
        while self._busy:
            time.sleep(0.005)

    def _start_thread(self, thread: int) -> None:
        threading.Thread(target=self.work, args=(thread,), daemon=True).start()

    def _fill(self, jobs: list[QueuedRequest]) -> list[QueuedRequest]:
        """Time in the queue counts toward the delay, and no request waits away most of its timeout."""
        first = jobs[0]
        until = first.sent + min(self._batch_delay_s, (first.request.deadline - first.sent) / 2)
        while len(jobs) < self._batch_size and (job := self._listener.take(until)):
            jobs.append(job)
        return jobs

    def _serve(self, slot: int, job: QueuedRequest) -> None:
        now, request = monotonic(), job.request
        self._queue_time.observe(now - job.sent)
        if now >= request.deadline:
            self._reply(slot, job, DeadlineExceeded("The request timed out in the model's queue."))
            return
        self._activity.begin(slot, job.request_number, now)
        running.requests = requests = [request]
        try:
            result = self._ask_runtime(request) if request.tfs_path else self._handler(requests)[0]
        except Exception as cause:
            result = user_code.as_error(cause)
        exit_if_forked()
        self._compute_time.observe(monotonic() - now)
        self._reply(slot, job, result)
        if type(result) is Response and result.after_response:
            self._follow_up(slot, job, result.after_response)
        requests.clear()  # or an idle thread would hold on to the body

    def _serve_batch(self, first_slot: int, jobs: list[QueuedRequest]) -> None:
        batch = []
        for slot, job in enumerate(jobs, first_slot):
            if job.request.tfs_path or monotonic() >= job.request.deadline:  # not for the handler
                self._serve(slot, job)
            else:
                batch.append((slot, job))
        if not batch:
            return
        now = monotonic()
        for slot, job in batch:
            self._queue_time.observe(now - job.sent)
            self._activity.begin(slot, job.request_number, now)
        running.requests = requests = [job.request for _, job in batch]
        try:
            results = self._handler(requests)
        except Exception as cause:
            results = [user_code.as_error(cause)] * len(batch)
        exit_if_forked()
        took = monotonic() - now
        metrics.note_batch(len(batch))
        for (slot, job), result in zip(batch, results, strict=True):
            self._compute_time.observe(took)
            self._reply(slot, job, result)
        for (slot, job), result in zip(batch, results, strict=True):
            if isinstance(result, Response) and result.after_response:
                self._follow_up(slot, job, result.after_response)
        requests.clear()

    def _follow_up(self, slot: int, job: QueuedRequest, work: Callable[[], object]) -> None:
        self._activity.begin(slot, job.request_number, monotonic())
        try:
            work()
        except Exception as cause:
            user_code.report(cause)
        exit_if_forked()
        self._activity.end(slot)

    def _ask_runtime(self, request: Request) -> Response | Error:
        if request.method == GRPC:
            from mms.instance import tfs_grpc  # only these calls need protobuf

            return tfs_grpc.answer(self._runtime, request)
        route = parse_route(request.method, request.tfs_path)
        return Response(self._runtime.rest(route, request.body, request.deadline))

    def _reply(self, slot: int, job: QueuedRequest, result: Response | Error) -> None:
        if isinstance(result, Response):
            head = pack_response(result)
            try:
                if isinstance(result.body, bytes):
                    _send(job, head, result.body)
                else:
                    self._stream(slot, job, head, result.body)
            except Exception as cause:
                result = user_code.as_error(cause)
        if isinstance(result, Error):
            _send(job, {"error": result.message, "status": result.status})
        self._activity.end(slot)

    def _stream(self, slot: int, job: QueuedRequest, head: Header, chunks: Iterator[bytes]) -> None:
        """The head goes with the first chunk, so a generator that fails at once still gets its status."""
        try:
            for chunk in chunks:
                exit_if_forked()
                self._activity.begin(slot, job.request_number, monotonic())
                if not _send(job, head | {"more": True}, chunk):
                    return
                self._activity.begin(slot, job.request_number, monotonic())
                head = {}
            _send(job, head)
        finally:
            if close := getattr(chunks, "close", None):
                close()


def _send(job: QueuedRequest, header: Header, body: bytes = b"") -> bool:
    """Every frame of a reply leaves here. Returns False if the sender has gone or stopped reading."""
    exit_if_forked()
    header["request_number"] = job.request_number
    try:
        job.channel.send(header, body)
    except OSError:
        with contextlib.suppress(OSError):
            job.channel.socket.shutdown(socket.SHUT_RDWR)
        return False
    return True
