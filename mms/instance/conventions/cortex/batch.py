"""Predictors in batch jobs."""

import inspect
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from mms.core import job_calls
from mms.core.errors import Error
from mms.instance import user_code
from mms.instance.conventions.cortex.predictor import Predictor
from mms.instance.conventions.cortex.results import to_response
from mms.ipc.messages import Request, Response
from mms.ipc.plan import InstanceSpec
from mms.tensors.runtime import Runtime

T = TypeVar("T")


class BatchApi:
    """The predictor of a load that one job has to itself."""

    def __init__(self, spec: InstanceSpec, runtime: Runtime) -> None:
        options = spec.plan.options
        config = _merged(options["config"], options["job_spec"]["config"])
        self._predictor = Predictor(spec, runtime, options["job_spec"] | {"config": config})
        self._on_job_complete = self._predictor.method("on_job_complete", ())
        self._takes_lists = spec.plan.batches_requests

    def one(self, request: Request) -> Response:
        if request.path == job_calls.COMPLETE:
            if self._on_job_complete:
                self._on_job_complete({})
            return Response(b"")
        arguments = {"payload": json.loads(request.body), "batch_id": request.headers.get(job_calls.BATCH_ID)}
        predictor = self._predictor
        result = (
            predictor.predict_batch([arguments])[0] if self._takes_lists else predictor.predict(arguments)
        )
        result, after_response = predictor.follow_up(result, arguments)
        return to_response(result, request, after_response)

    def batch(self, requests: list[Request]) -> Sequence[Response | Error]:
        """With `server_side_batching`, a job's batches still succeed or fail one by one."""
        replies: list[Response | Error] = []
        for request in requests:
            try:
                replies.append(self.one(request))
            except Exception as cause:
                replies.append(user_code.as_error(cause))
        return replies


def is_for_jobs(cls: type) -> bool:
    """Such a class's constructor may well fail with no `job_spec`, or without a job's `config`."""
    predict = getattr(cls, "predict", None)
    names = inspect.signature(predict).parameters.keys() if callable(predict) else set()
    takes_batches = "batch_id" in names and not names & {"headers", "query_params"}
    return takes_batches or hasattr(cls, "on_job_complete") or hasattr(cls, "handle_batch")


class OnFirstUse(Generic[T]):
    def __init__(self, build: Callable[[], T]) -> None:
        self._build, self._lock = build, threading.Lock()
        self._built: T | None = None

    def get(self) -> T:
        with self._lock:
            if self._built is None:
                self._built = self._build()
            return self._built


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}
