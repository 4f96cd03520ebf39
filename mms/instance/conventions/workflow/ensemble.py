"""An ensemble at work: asks its members, combines their answers, and learns from feedback."""

import contextlib
import secrets
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Executor, Future, as_completed, wait
from statistics import mode
from typing import Any

from mms.catalog import FEEDBACK
from mms.core.errors import BadRequest, Error, NotFound
from mms.instance.conventions.workflow.calls import Calls
from mms.ipc.messages import Request
from mms.workflows import policy, voting
from mms.workflows.ballots import Ballot, Ballots
from mms.workflows.definition import Ensemble
from mms.workflows.payload import Payload

_REMEMBERED_ROWS = 20_000

Answers = dict[str, list[Any]]  # These are each member's rows.


class EnsembleHandler:
    def __init__(self, ensemble: Ensemble, instance_id: int, calls: Calls, executor: Executor) -> None:
        self._ensemble, self._id, self._calls, self._executor = ensemble, str(instance_id), calls, executor
        self._lock = threading.Lock()  # It guards the three fields below.
        self._learned = policy.Learned()
        self._timings: dict[str, policy.Timing] = {}
        self._ballots = Ballots(_REMEMBERED_ROWS)

    def __call__(self, request: Request) -> Payload:
        payload = Payload(request.body, request.headers.get("content-type"))
        if request.operation == FEEDBACK:
            return self._take_feedback(payload.parsed(), request)
        with self._lock:
            now = time.monotonic()
            asked = policy.select(self._ensemble, self._learned, self._timings, now)
            for member in self._timings.keys() & asked:  # Only one request retries a slow member.
                self._timings[member] = self._timings[member]._replace(asked_at=now)
        answers, left_out = self._ask(asked, payload, request, self._ensemble.latency_ms)
        predictions, reply_id = self._combine(answers), f"{self._id}-{secrets.token_hex(8)}"
        with contextlib.suppress(Error):  # A mean may be of something that has no labels.
            ballots = _ballots(answers, predictions)
            with self._lock:
                self._ballots.put(reply_id, ballots)
        return Payload.of(
            {"predictions": predictions, "voters": list(answers), "left_out": left_out, "id": reply_id}
        )

    def _ask(
        self, members: Sequence[str], payload: Payload, request: Request, target_ms: float | None
    ) -> tuple[Answers, dict[str, str]]:
        """The answers that count, and why the others do not. Raises Error if there is none."""
        over, began = threading.Event(), time.monotonic()

        def ask(member: str) -> tuple[list[Any], float]:
            rows = voting.rows_of(self._calls.model(member, payload, request, over.is_set).parsed())
            if self._ensemble.method != "mean":
                rows = [voting.label_of(each) for each in rows]
            return rows, time.monotonic() - began

        futures = {member: self._executor.submit(ask, member) for member in members}
        wait(futures.values(), target_ms and target_ms / 1000)
        if not any(map(_has_succeeded, futures.values())):  # A late answer is better than none.
            any(map(_has_succeeded, as_completed(futures.values())))
        done = {member: future for member, future in futures.items() if future.done()}
        over.set()

        failures = {member: cause for member, future in done.items() if (cause := future.exception())}
        results = {member: future.result() for member, future in done.items() if member not in failures}
        late = [member for member in members if member not in done]
        if target_ms:
            # All that is known of a late one is that it takes longer than was waited.
            guesses = dict.fromkeys(late, 2 * (time.monotonic() - began))
            self._note(guesses | {member: took_s for member, (_, took_s) in results.items()}, target_ms)
        if not results:
            member, cause = next(iter(failures.items()))
            status = cause.status if isinstance(cause, Error) else 500
            raise Error(f"no member answered; {member} failed: {cause}", status)
        count = mode(len(rows) for rows, _ in results.values())
        answers = {member: rows for member, (rows, _) in results.items() if len(rows) == count}
        left_out = dict.fromkeys(late, "late") | {key: f"failed: {cause}" for key, cause in failures.items()}
        uneven = dict.fromkeys(results.keys() - answers.keys(), f"failed: it did not give {count} rows")
        return answers, left_out | uneven

    def _note(self, latencies_s: dict[str, float], target_ms: float) -> None:
        with self._lock:
            for member, took_s in latencies_s.items():
                before = self._timings.get(member)
                self._timings[member] = policy.timed(before, took_s, target_ms / 1000, time.monotonic())

    def _combine(self, answers: Answers) -> list[Any]:
        rows = zip(*answers.values(), strict=True)
        if self._ensemble.method == "mean":
            return [voting.mean(row) for row in rows]
        weights = policy.voting_weights(self._ensemble, self._learned)
        return [voting.vote(dict(zip(answers, row, strict=True)), weights) for row in rows]

    def _take_feedback(self, feedback: dict[str, Any], request: Request) -> Payload:
        match feedback:
            case {"id": str(reply_id), "labels": list(labels)}:
                if (owner := reply_id.partition("-")[0]) != self._id and owner.isdecimal():
                    return self._calls.sibling(owner, request)
                with self._lock:
                    if not (ballots := self._ballots.get(reply_id)):
                        raise NotFound(
                            f"The id {reply_id!r:.80} is unknown, too old, or has had its feedback."
                        )
                    self._learn(ballots, labels)
                    self._ballots.forget(reply_id)
            case {"instances": list(instances), "labels": list(labels)}:
                payload = Payload.of({"instances": instances})
                answers, _ = self._ask(self._ensemble.members, payload, request, None)
                with self._lock:
                    voters = {key: rows for key, rows in answers.items() if key not in self._learned.dropped}
                    self._learn(_ballots(answers, self._combine(voters or answers)), labels)
            case _ if feedback:
                raise BadRequest("Feedback needs a list of `labels`, and an `id` or a list of `instances`.")
        return self._report()

    def _learn(self, ballots: Sequence[Ballot], labels: list[Any]) -> None:
        if len(labels) != len(ballots) or not all(isinstance(each, voting.Label) for each in labels):
            raise BadRequest(f"`labels` must have a number or text for each of the {len(ballots)} rows.")
        outcomes = [policy.Outcome(*ballot, truth) for ballot, truth in zip(ballots, labels, strict=True)]
        self._learned = policy.learn(self._ensemble, self._learned, outcomes)

    def _report(self) -> Payload:
        with self._lock:
            learned, timings = self._learned, dict(self._timings)
        weights: dict[str, dict[voting.Label, float]] = {member: {} for member in self._ensemble.members}
        for (member, label), weight in learned.weights.items():
            weights[member][label] = round(weight, 4)
        return Payload.of(
            {
                "active": policy.active(self._ensemble, learned),
                "dropped": learned.dropped,
                "accuracy": learned.accuracy,
                "latency_ms": {member: round(each.latency_s * 1000, 3) for member, each in timings.items()},
                "weights": weights,
            }
        )


def _has_succeeded(future: Future[Any]) -> bool:
    return future.done() and not future.exception()


def _ballots(answers: Answers, predictions: list[Any]) -> list[Ballot]:
    return [
        Ballot(
            {member: voting.label_of(rows[row]) for member, rows in answers.items()}, voting.label_of(each)
        )
        for row, each in enumerate(predictions)
    ]
