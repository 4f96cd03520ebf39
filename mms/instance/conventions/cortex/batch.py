"""Predictors in batch jobs."""

import inspect
import json
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from mms.catalog import JOB_COMPLETE
from mms.instance.conventions.cortex.predictor import Predictor
from mms.ipc.messages import BATCH_ID, Request, Response
from mms.ipc.plan import InstanceSpec
from mms.tensors.model_set import ModelSet

T = TypeVar("T")


class BatchApi:
    """The predictor of a model that one job has to itself."""

    def __init__(self, spec: InstanceSpec, models: ModelSet, job_spec: dict[str, Any]) -> None:
        config = _merged(spec.plan.options.config, job_spec["config"])
        self._predictor = Predictor(spec, models, job_spec | {"config": config}).start()
        self._on_job_complete = self._predictor.method("on_job_complete", ())
        self._takes_lists = spec.plan.batches_requests

    def __call__(self, request: Request) -> Response:
        if request.operation == JOB_COMPLETE:
            if self._on_job_complete:
                self._on_job_complete({})
            return Response(b"")
        arguments = {"payload": json.loads(request.body), "batch_id": request.headers.get(BATCH_ID)}
        predictor = self._predictor
        result = (
            predictor.predict_batch([arguments])[0] if self._takes_lists else predictor.predict(arguments)
        )
        return predictor.respond(result, arguments, request)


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
