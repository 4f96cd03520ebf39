"""Sends a request to a model, and sees it through an instance's death."""

import itertools
import os
import time
from collections.abc import Callable, Iterator

from mms.catalog import FEEDBACK, Trait
from mms.client.directory import Directory, queue_full
from mms.client.link import CHECK_CALLER_S, Abandoned, Link, never
from mms.client.meter import Meter
from mms.client.pool import ConnectionPool
from mms.client.shadow import Shadows
from mms.core.attributes import HEADER as _ATTRIBUTES
from mms.core.errors import Crashed, DeadlineExceeded, Error, NotServing, from_wire
from mms.ipc.counters import InFlightCounters
from mms.ipc.messages import Request, Response, pack_request
from mms.ipc.paths import Paths
from mms.ipc.samples import status_of
from mms.ipc.state import InstanceRecord, ModelRecord, State
from mms.settings.server import Settings

_POLL_S = 0.005  # The state is read this often while no instance is ready.
_OVERLOADED = 64  # While more requests than this wait for a model, its shadow gets no copies.


class _NotDelivered(Exception):
    """The instance was gone before it had the whole request."""


class Client(Directory):
    """One for each process. It works with threads, and with gevent given a `link` for that."""

    def __init__(self, settings: Settings, paths: Paths, link: type[Link] = Link) -> None:
        super().__init__(settings, paths)
        self._pool = ConnectionPool(paths, link)
        self._in_flight = InFlightCounters(paths.traffic)
        self._in_flight.claim_column()
        self._request_numbers = itertools.count(os.getpid() << 30)
        self._tie_breaks = itertools.count()
        self.meter = Meter(paths, self._label)
        self._shadows = Shadows(self, self.meter, self._send_once)

    def invoke(
        self,
        name: str,
        request: Request,
        version: str | None = None,
        caller_left: Callable[[], bool] = never,
        waited_s: float = 0.0,
    ) -> Response:
        """Raises Error. A response that streams must be read to its end, or closed.

        What the request has `waited_s` already counts toward its timeout and its place in the queue.
        """
        began, status = time.monotonic() - waited_s, 500
        if version or request.method == "GET" or request.operation == FEEDBACK:
            request.may_copy = False
        try:
            response = self._deliver(name, request, version, caller_left, began)
            status = response.status
            if name in self._state.shadows and request.may_copy and status_of(request, response) < 400:
                self._copy_to_shadow(name, request, response)
            return response
        except Error as error:
            status = error.status
            raise
        finally:
            self.meter.note(name, status, time.monotonic() - began, request.version_name)

    def ask_model(self, name: str, request: Request, version: str | None = None) -> Response:
        """As `invoke`, for a request that is no part of the model's traffic."""
        request.may_copy = False
        return self._deliver(name, request, version, never, time.monotonic())

    def _label(self, name: str) -> str | None:
        """The name under which a model's requests are counted, or None if there is no such model."""
        return name if name in self.state().by_name else None

    def _copy_to_shadow(self, name: str, request: Request, response: Response) -> None:
        state = self._state
        if (version := state.shadows.get(name)) and version != request.version_name:
            loads = ((model, each) for model in state.by_name.get(name, ()) for each in model.ready)
            waiting = sum(max(0, self._in_flight.in_flight(each.row) - model.slots) for model, each in loads)
            self._shadows.offer(name, version, request, response, waiting > _OVERLOADED)

    def _send_once(self, model: ModelRecord, request: Request) -> Response:
        if not (instance := self._choose(model)):
            raise NotServing(f"Model {model.name} has no instance.")
        try:
            return self._exchange(
                model, instance, next(self._request_numbers), request, never, time.monotonic()
            )
        except _NotDelivered:
            raise NotServing(f"An instance of model {model.name} has ended.") from None

    def _on_change(self, state: State) -> None:
        models = [one for model in state.models.values() for one in (model, *model.member_loads)]
        self._pool.keep_only([each.id for model in models for each in model.ready])

    def _deliver(
        self, name: str, request: Request, version: str | None, caller_left: Callable[[], bool], began: float
    ) -> Response:
        model = None if version or _ATTRIBUTES in request.headers else self.state().plain.get(name)
        if model:
            request.version_name = model.highest
        else:
            model = self._find_serving(name, version, request)
        request.deadline = request.deadline or began + model.settings.timeout
        repeated = False
        while True:
            if instance := self._choose(model):
                request_number = next(self._request_numbers)
                try:
                    return self._exchange(model, instance, request_number, request, caller_left, began)
                except TimeoutError:
                    break
                except _NotDelivered:
                    pass
                except OSError:
                    repeated |= self._check_repeat(model, instance, request_number, repeated)
            self._wait_for_change(model, request.deadline, caller_left, briefly=bool(instance))
            if time.monotonic() >= request.deadline:
                break
            model = self._find_serving(name, version, request)
        raise DeadlineExceeded(
            f"Model {name} did not answer within the timeout of {model.settings.timeout:g} s."
        )

    def _check_repeat(
        self, model: ModelRecord, instance: InstanceRecord, request_number: int, repeated: bool
    ) -> bool:
        """Whether the request had started when its instance died. Raises Crashed if it may not run again."""
        exit_report = self.ask("exit_report", instance_id=instance.id)
        started = exit_report["running"] is None or request_number in exit_report["running"]
        # Once at most, so that one bad input cannot kill every instance.
        if started and (
            repeated or (model.traits & (Trait.USER_CODE | Trait.UNPICKLES) and not model.settings.retry)
        ):
            raise Crashed(
                f"The process of model {model.name} {exit_report['cause']} while running this request."
            ) from None
        return started

    def _wait_for_change(
        self, model: ModelRecord, deadline: float, caller_left: Callable[[], bool], briefly: bool
    ) -> None:
        seen = self._state
        if not model.settings.min_worker:
            self.ask("wake", key=model.key)
        with self._queued(model.name, model.slots + model.settings.job_queue_size):
            until = min(deadline, time.monotonic() + (_POLL_S if briefly else CHECK_CALLER_S))
            while self.state() is seen and time.monotonic() < until:
                time.sleep(_POLL_S)
        if caller_left():
            raise Abandoned

    def _choose(self, model: ModelRecord) -> InstanceRecord | None:
        """The least busy instance, with ties taken in turn."""
        ready, in_flight = model.ready, self._in_flight.in_flight
        if not ready or model.draining_for_eviction:
            return None
        chosen = ready[0]
        if len(ready) > 1:
            turn = next(self._tie_breaks) % len(ready)
            chosen = min(ready[turn:] + ready[:turn], key=lambda each: in_flight(each.row))
        if in_flight(chosen.row) >= model.slots + model.settings.job_queue_size:
            raise queue_full(model.name, model.settings.job_queue_size)
        return chosen

    def _exchange(
        self,
        model: ModelRecord,
        instance: InstanceRecord,
        request_number: int,
        request: Request,
        caller_left: Callable[[], bool],
        arrived: float,
    ) -> Response:
        self._in_flight.add(instance.row, 1)
        link = None
        try:
            try:
                link = self._pool.take(instance.id)
                link.request(
                    pack_request(request, request_number, arrived, model.settings.replay != "off"),
                    request.body,
                    request.deadline,
                    caller_left,
                )
            except OSError:
                raise _NotDelivered from None
            head, body = link.reply(request.deadline, caller_left)
            if head.get("request_number") != request_number:
                raise _wrong_reply(model)
        except BaseException:
            self._release(instance, link, reusable=False)
            raise
        if "more" in head:
            chunks = self._stream(model, instance, link, request_number, body, caller_left)
            next(chunks)  # This enters its `try`, so that closing it releases the instance.
            return Response(chunks, *head["reply"])
        self._in_flight.add(instance.row, -1)
        self._pool.give_back(instance.id, link)
        if "error" in head:
            raise from_wire(head)
        return Response(body, *head["reply"])

    def _stream(
        self,
        model: ModelRecord,
        instance: InstanceRecord,
        link: Link,
        request_number: int,
        first: bytes,
        caller_left: Callable[[], bool],
    ) -> Iterator[bytes]:
        """The timeout applies to each chunk."""
        more = True
        try:
            yield b""
            yield first
            while more:
                head, chunk = link.reply(time.monotonic() + model.settings.timeout, caller_left)
                if head.get("request_number") != request_number:
                    raise _wrong_reply(model)
                more = "more" in head
                if "error" in head:
                    raise from_wire(head)
                yield chunk
        except OSError as error:
            raise Crashed(f"The stream from model {model.name} broke: {error}") from None
        finally:
            self._release(instance, link, reusable=not more)

    def _release(self, instance: InstanceRecord, link: Link | None, reusable: bool) -> None:
        self._in_flight.add(instance.row, -1)
        if link and reusable:
            self._pool.give_back(instance.id, link)
        elif link:
            link.close()  # This also tells the instance to drop the request.


def _wrong_reply(model: ModelRecord) -> Crashed:
    """The request is not sent again, because it may be running."""
    return Crashed(f"The process of model {model.name} sent a reply that belongs to another request.")
