"""Runs each step once, as soon as its arguments are there."""

import graphlib
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from mms.core.errors import DeadlineExceeded, Error
from mms.workflows import voting
from mms.workflows.definition import IN, OUT, Kind, Step
from mms.workflows.payload import Payload, Value, parsed

# This runs a step that is a model or a function, and raises Error.
Call = Callable[[Step, list[Value]], Value]


def evaluate(
    steps: Mapping[str, Step],
    request: Payload,
    call: Call,
    executor: Executor,
    deadline: float,
    keeps_functions: bool = False,
) -> Value:
    """The value of `out`. The first failure is raised at once, with the step's name and its own status.

    With `keeps_functions`, every function runs on the calling thread.
    """
    results: dict[str, Value] = {IN: request}
    order = graphlib.TopologicalSorter({key: set(step.arguments) - {IN} for key, step in steps.items()})
    order.prepare()
    running: dict[Future[Value], str] = {}

    def run(key: str) -> Value:
        step = steps[key]
        try:
            if time.monotonic() >= deadline:
                raise DeadlineExceeded("the workflow's timeout passed before it began")
            return _run(step, [results[each] for each in step.arguments], call)
        except Error as error:
            # The class is dropped, or a member's NotServing would say that the workflow never ran.
            raise Error(f"{step} failed: {error}", error.status) from None

    while order.is_active():
        ready = order.get_ready()
        is_chain = len(ready) == 1 and not running  # A chain needs no second thread.
        here = [key for key in ready if is_chain or (keeps_functions and steps[key].kind is Kind.FUNCTION)]
        running |= {executor.submit(run, key): key for key in ready if key not in here}
        for key in here:
            results[key] = run(key)
            order.done(key)
        if here:
            continue
        finished, _ = wait(running, deadline - time.monotonic(), FIRST_COMPLETED)
        if not finished:
            late = " and ".join(str(steps[key]) for key in running.values())
            raise DeadlineExceeded(f"{late} did not finish within the workflow's timeout.")
        for future in finished:
            results[key := running.pop(future)] = future.result()
            order.done(key)
    return results[OUT]


def _run(step: Step, arguments: list[Value], call: Call) -> Value:
    match step.kind:
        case Kind.IDENTITY:
            return arguments[0]
        case Kind.LIST:
            return arguments
        case Kind.MERGE:
            return Payload.of({"predictions": voting.merge(parsed(arguments[0]))})
    return call(step, arguments)
