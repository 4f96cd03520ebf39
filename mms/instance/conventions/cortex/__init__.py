"""Cortex's predictor classes."""

from mms.core.errors import Error
from mms.instance import user_code
from mms.instance.conventions import BatchHandler, Handler
from mms.instance.conventions.cortex.batch import BatchApi, OnFirstUse, is_for_jobs
from mms.instance.conventions.cortex.inputs import request_arguments
from mms.instance.conventions.cortex.predictor import Predictor, import_class
from mms.instance.conventions.cortex.results import to_response
from mms.ipc.messages import Request, Response
from mms.ipc.plan import InstanceSpec
from mms.tensors.runtime import Runtime

_SUMMARY = "make a prediction by sending a POST request to this endpoint"


class _RealtimeApi:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def one(self, request: Request) -> Response:
        if request.method == "GET":
            return self._summary()
        arguments = request_arguments(request)
        return self._respond(self._predictor.predict(arguments), arguments, request)

    def batch(self, requests: list[Request]) -> list[Response | Error]:
        """A request that cannot be read, or a result that cannot be sent, fails alone."""
        replies: dict[int, Response | Error] = {}
        calls = {}
        for index, request in enumerate(requests):
            try:
                if request.method == "GET":
                    replies[index] = self._summary()
                else:
                    calls[index] = request_arguments(request)
            except Error as error:
                replies[index] = error
        try:
            results = self._predictor.predict_batch(list(calls.values())) if calls else []
        except Exception as cause:
            replies |= dict.fromkeys(calls, user_code.as_error(cause))
        else:
            for (index, arguments), result in zip(calls.items(), results, strict=True):
                try:
                    replies[index] = self._respond(result, arguments, requests[index])
                except Exception as cause:
                    replies[index] = user_code.as_error(cause)
        return [reply for _, reply in sorted(replies.items())]

    def _respond(self, result: object, arguments: dict[str, object], request: Request) -> Response:
        result, after_response = self._predictor.follow_up(result, arguments)
        return to_response(result, request, after_response)

    def _summary(self) -> Response:
        summary: dict[str, object] = {"message": _SUMMARY}
        if client := self._predictor.client:
            summary["model_metadata"] = client.metadata
        return Response(user_code.to_bytes(summary))


def start(spec: InstanceSpec, runtime: Runtime) -> Handler | BatchHandler:
    if spec.plan.descriptors:
        from mms.instance.conventions.cortex.grpc_api import GrpcApi  # only these need protobuf

        return GrpcApi(spec, runtime)
    plan = spec.plan
    if "job_spec" in plan.options:
        job = BatchApi(spec, runtime)
        return job.batch if plan.batches_requests else job.one
    cls = import_class(plan)
    api = OnFirstUse(lambda: _RealtimeApi(Predictor(spec, runtime, cls=cls)))
    if is_for_jobs(cls) and not plan.batches_requests:
        return lambda request: api.get().one(request)
    return api.get().batch if plan.batches_requests else api.get().one
