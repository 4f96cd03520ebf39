"""Cortex's predictor classes."""

from mms.core.errors import Error
from mms.instance import responses, user_code
from mms.instance.conventions import Handler, one_by_one
from mms.instance.conventions.cortex.batch import BatchApi, OnFirstUse, is_for_jobs
from mms.instance.conventions.cortex.inputs import request_arguments
from mms.instance.conventions.cortex.predictor import Predictor, import_class
from mms.ipc.messages import Request, Response
from mms.ipc.plan import InstanceSpec
from mms.tensors.model_set import ModelSet

_SUMMARY = "make a prediction by sending a POST request to this endpoint"


class _RealtimeApi:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def one(self, request: Request) -> Response:
        if request.method == "GET":
            return self._summary()
        arguments = request_arguments(request)
        return self._predictor.respond(self._predictor.predict(arguments), arguments, request)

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
        except Error as error:
            replies |= dict.fromkeys(calls, error)
        else:
            for (index, arguments), result in zip(calls.items(), results, strict=True):
                try:
                    replies[index] = self._predictor.respond(result, arguments, requests[index])
                except Exception as cause:
                    replies[index] = user_code.as_error(cause)
        return [reply for _, reply in sorted(replies.items())]

    def _summary(self) -> Response:
        summary: dict[str, object] = {"message": _SUMMARY}
        if client := self._predictor.client:
            summary["model_metadata"] = client.metadata
        return Response(responses.to_bytes(summary))


def load(spec: InstanceSpec, models: ModelSet) -> Handler:
    plan = spec.plan
    if plan.descriptors:
        from mms.instance.conventions.cortex.grpc_api import GrpcApi  # Only these need protobuf.

        return one_by_one(GrpcApi(spec, models))
    if plan.job_spec is not None:  # Even with `server_side_batching`, a job's batches fail one by one.
        return one_by_one(BatchApi(spec, models, plan.job_spec))
    cls = import_class(plan)
    api = OnFirstUse(lambda: _RealtimeApi(Predictor(spec, models, cls=cls).start()))
    if is_for_jobs(cls) and not plan.batches_requests:
        Predictor(spec, models, cls=cls)  # Its methods can be checked without its constructor.
        return one_by_one(lambda request: api.get().one(request))
    return api.get().batch if plan.batches_requests else one_by_one(api.get().one)
