"""Runs a job's batches on its model, and decides which failures are a batch's own."""

import contextlib
import dataclasses
import json
import math
import threading
import time
from collections.abc import Callable, Generator
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar, cast

from mms.catalog import INVOKE, JOB_COMPLETE, Trait
from mms.client import versions
from mms.core import logs
from mms.core.errors import BadRequest, Code, Error, Exhausted, NotLoaded, NotServing, Resource, TooLarge
from mms.core.units import MIB
from mms.ipc.messages import BATCH_ID, JSON, Request, Response
from mms.ipc.state import ModelRecord, ModelStatus
from mms.jobs import rows, set_aside
from mms.jobs.context import JobContext
from mms.jobs.spec import COMPLETION, Batch, Outcome, Spec
from mms.jobs.waiting import WaitedTooLong, Waiter

_RETRY_S = 0.1
_MAX_ABSENCE_S = 10.0  # A model may be gone for this long, as between an unload and the next load.
_MAX_BUSY_TIMEOUTS = 5  # These cost no attempt while the model has live requests.
_MAX_ERROR = 2000
_MAX_STREAM_BODIES = 10  # A reply that streams may be this many times --max-body-mb.

T = TypeVar("T")


class ModelLost(Error):
    """No batch can run here."""


class ModelTooLarge(ModelLost):
    """The job's own copy of the model did not fit."""


class _Refused(WaitedTooLong):
    """The model would not take one batch."""


_ENDS_JOB = (ModelLost, WaitedTooLong)  # No row is to blame for these.


@dataclasses.dataclass
class _Progress:
    failed: int = 0
    seconds: float = 0.0


class Target:
    """A job's model. It is thread-safe."""

    def __init__(self, context: JobContext, spec: Spec, instances: int, waiter: Waiter) -> None:
        self._context, self._spec, self._instances, self._waiter = context, spec, instances, waiter
        self._pause = waiter.pause
        self._refused_at = math.inf  # A batch was given up as refused then, and none has run since.
        self._opening = threading.Lock()
        self._name = ""
        self._traits = Trait.NONE
        self._fingerprints: dict[str, str | None] = {}

    def run(self, batch: Batch) -> Outcome:
        """Raises ModelLost, WaitedTooLong or Interrupted, which leave the batch undone."""
        self._open()
        if batch.number == COMPLETION and not self._has_own_model:
            return Outcome(COMPLETION)
        progress = _Progress()
        try:
            return self._run_or_set_aside(batch, progress)
        except Error as error:
            if isinstance(error, _ENDS_JOB) and not isinstance(error, _Refused):
                raise
            cause = error.message[:_MAX_ERROR]
        logs.for_model(self._name).warning("batch %s failed: %s", self._spec.batch_id(batch.number), cause)
        return Outcome(batch.number, cause, progress.failed)

    def _run_or_set_aside(self, batch: Batch, progress: _Progress) -> Outcome:
        is_completion = batch.number == COMPLETION
        # on_job_complete is not tried again, because it may have done part of its work.
        attempts = 1 if is_completion else self._spec.attempts
        try:
            if self._spec.set_aside and (unread := set_aside.unread(json.loads(batch.items))):
                raise BadRequest(next(iter(unread.values())))
            self._persist(attempts, progress, lambda: self._run_whole(batch, progress))
        except _ENDS_JOB:
            raise
        except Error:
            if self._spec.set_aside and not is_completion and (outcome := self._run_parts(batch, progress)):
                return outcome
            raise
        return Outcome(batch.number, None, progress.failed, progress.seconds)

    def _persist(self, attempts: int, progress: _Progress, work: Callable[[], T]) -> T:
        """Raises the last attempt's Error."""
        failed = 0
        while True:
            self._pause(min(_RETRY_S * (2**failed - 1), 30))
            try:
                return work()
            except Error as error:
                failed, progress.failed = failed + 1, progress.failed + 1
                is_about_rows = self._spec.set_aside and error.status < 500  # Another try would end alike.
                if failed >= attempts or is_about_rows or isinstance(error, _ENDS_JOB):
                    raise

    def _run_whole(self, batch: Batch, progress: _Progress) -> None:
        response, content, progress.seconds = self._call_until_accepted(batch)
        if self._spec.output and batch.number != COMPLETION:
            if self._spec.id_column:
                items = json.loads(batch.items)
                content = rows.to_output(self._spec, items, rows.results_of(content, len(items)), {})
            self._waiter.call(
                self._save, batch, JSON if self._spec.id_column else response.content_type, content
            )

    def _run_parts(self, batch: Batch, progress: _Progress) -> Outcome | None:
        """Set the rows that fail aside. The result is None if every row of several does."""

        def call(part: list[Any]) -> list[Any]:
            _, content, seconds = self._call_until_accepted(Batch(batch.number, json.dumps(part)))
            progress.seconds += seconds
            return rows.results_of(content, len(part)) if self._spec.output else [None] * len(part)

        def run(part: list[Any]) -> list[Any]:
            return self._persist(
                self._spec.attempts if len(part) == 1 else 1, _Progress(), partial(call, part)
            )

        items = json.loads(batch.items)
        results, errors = set_aside.by_halves(items, run, fatal=_ENDS_JOB)
        if len(errors) == len(items) > 1:
            return None
        if self._spec.output:
            self._waiter.call(self._save, batch, JSON, rows.to_output(self._spec, items, results, errors))
        return Outcome(batch.number, None, progress.failed, progress.seconds, list(errors.items()))

    @property
    def _has_own_model(self) -> bool:
        return Trait.JOB_LOAD in self._traits

    def _open(self) -> None:
        with self._opening:
            if self._name:
                return
            model = self.wait_until_ready()
            self._spec = self._context.on_its_version(self._spec)  # A worker's own model decides for it.
            if Trait.JOB_LOAD in model.traits:
                self._waiter.call(self._load_own_model, model.key)
            self._name, self._traits = model.name, model.traits
            self._check_files(model)

    def _check_files(self, model: ModelRecord) -> None:
        """Raises ModelLost if other files have been loaded in the place of the job's version."""
        version = self._spec.version or ""
        # In an archive, a change that adds a version need not have touched this one.
        is_folder, others = version in model.fingerprints, versions.known([model], model.name)
        place, files = (
            (version, model.fingerprints[version]) if is_folder else (str(others), model.fingerprints.get(""))
        )
        if not self._has_own_model and self._fingerprints.setdefault(place, files) != files:
            raise ModelLost(
                f"The files of model {model.name} were replaced, so the output would mix two"
                " models. Submit the job again. A new numbered folder does not disturb a job."
            )

    def _load_own_model(self, key: str) -> None:
        job_spec = json.dumps(self._spec.describe())
        try:
            self._context.client.ask("load_for_job", key=key, job_spec=job_spec, instances=self._instances)
        except Error as error:
            self._pause(_RETRY_S)  # If the server is stopping, the signal comes by then.
            if not isinstance(error, Exhausted):
                raise ModelLost(error.message) from None
            raise error if error.resource is Resource.DISK else ModelTooLarge(error.message) from None

    def wait_until_ready(self) -> ModelRecord:
        present_at = loading_at = time.monotonic()
        while True:
            self._pause(0)
            try:
                model = self._find()
            except Error as error:
                cause = error.message
            else:
                if model.status == ModelStatus.READY and (model.ready or not model.settings.min_worker):
                    return model
                if model.status != ModelStatus.READY:  # A load has limits of its own.
                    loading_at = time.monotonic()
                self._waiter.check(loading_at, f"Model {model.name} has no instance: {model.last_error}")
                if model.status != ModelStatus.FAILED:
                    present_at = time.monotonic()
                cause = f"Model {model.name} has failed: {model.error}"
            if time.monotonic() - present_at > _MAX_ABSENCE_S:
                raise ModelLost(cause)
            self._pause(_RETRY_S)

    def _find(self) -> ModelRecord:
        if self._has_own_model:
            return self._context.job_client.resolve(self._name, self._spec.job_id)
        return self._context.find(self._spec)

    def _call_until_accepted(self, batch: Batch) -> tuple[Response, bytes, float]:
        """Overload and restarts are waited out, so they use up no attempt."""
        throttle, timeouts, first_try = self._context.throttle, 0, 0.0
        while True:
            self._check_files(model := self.wait_until_ready())
            first_try = first_try or time.monotonic()
            try:
                with throttle.slot(self._name, not self._has_own_model, self._waiter.stopping):
                    self._pause(0)
                    began = time.monotonic()
                    reply, self._refused_at = self._call(batch, model.settings.timeout), math.inf
                    return *reply, time.monotonic() - began
            except (NotServing, NotLoaded) as error:
                self._check_refusal(first_try, error)
            except Error as error:
                if batch.number == COMPLETION:
                    raise
                if error.code is Code.DEADLINE_EXCEEDED and throttle.has_live_requests(self._name):
                    if (timeouts := timeouts + 1) > _MAX_BUSY_TIMEOUTS:
                        raise
                elif self._is_overload(error):
                    self._check_refusal(first_try, error)
                else:
                    self._pause(0)
                    raise
            self._pause(_RETRY_S)

    def _check_refusal(self, first_try: float, error: Error) -> None:
        """One batch may be at fault, as when it never fits a GPU. If the next fares alike, the model is."""
        try:
            self._waiter.check(first_try, error.message)
        except WaitedTooLong as refusal:
            if self._refused_at <= first_try:
                raise
            self._refused_at = min(self._refused_at, time.monotonic())
            raise _Refused(refusal.message) from None

    def _is_overload(self, error: Error) -> bool:
        """User code asks for a pause with 429. Its 503 may stand for any exception."""
        if error.code is Code.UNAVAILABLE:
            return Trait.USER_CODE not in self._traits
        return error.status == HTTPStatus.TOO_MANY_REQUESTS

    def _call(self, batch: Batch, timeout_s: float) -> tuple[Response, bytes]:
        context, spec = self._context, self._spec
        as_list = spec.payload == "list" if spec.payload else self._has_own_model
        body, content_type = (
            (b"[]", JSON) if batch.number == COMPLETION else rows.to_body(spec, batch.items, as_list)
        )
        headers = {"content-type": content_type, "accept": JSON, BATCH_ID: spec.batch_id(batch.number)}
        request = Request(body, headers, may_copy=False)
        if self._has_own_model:
            request.operation = JOB_COMPLETE if batch.number == COMPLETION else INVOKE
            response = context.job_client.invoke(self._name, request, spec.job_id)
        else:
            response = context.client.invoke(spec.model, request, spec.version)
        content = self._read(response, timeout_s)
        if response.status >= 400:
            text = content[:_MAX_ERROR].decode(errors="replace")
            raise Error(f"The model answered {response.status}: {text}", response.status)
        return response, content

    def _read(self, response: Response, timeout_s: float) -> bytes:
        """The model's timeout holds for each chunk of a stream, so the whole needs limits of its own."""
        if isinstance(response.body, bytes):
            return response.body
        content, due = bytearray(), time.monotonic() + timeout_s
        max_bytes = _MAX_STREAM_BODIES * self._context.settings.max_body_mb * MIB
        with contextlib.closing(cast(Generator[bytes, None, None], response.body)) as chunks:
            for chunk in chunks:
                content += chunk
                if len(content) > max_bytes:
                    raise TooLarge(f"The model's stream has passed {max_bytes / MIB:g} MiB.")
                if time.monotonic() > due:
                    self._pause(0)
                    self._waiter.check(due, "The model's stream does not end.")
        return bytes(content)

    def _save(self, batch: Batch, content_type: str | None, content: bytes) -> None:
        assert self._spec.output
        # Handlers often send JSON with no type. The name must not depend on the content.
        extension = "json" if "json" in (content_type or JSON) else "out"
        name = f"{self._spec.batch_id(batch.number)}.{extension}"
        self._context.files.write(self._spec.job_id, self._spec.output, name, content)
