"""The embedded TF Serving engine, apart from any transport."""

import importlib

from mms.core.errors import InvalidArgument
from mms.engine import capi, examples, inference
from mms.engine.manager import Manager
from mms.engine.protos import (
    classification_pb2,
    get_model_metadata_pb2,
    inference_pb2,
    model_pb2,
    predict_pb2,
    regression_pb2,
)
from mms.engine.servable import Servable


def preload() -> None:
    """Do the slow part of start-up. It leaves no thread, session or CUDA context, so the process may fork."""
    for transport in ("grpc_server", "http_server"):
        importlib.import_module(f"mms.engine.{transport}")
    capi.fill_registries()
    capi.trim_heap()


class Engine(Manager):
    """Answers TF Serving's requests from the managed models, on any thread.

    Every method raises StatusError. A deadline is a `time.monotonic()` value.
    """

    def resolve(self, spec: model_pb2.ModelSpec) -> Servable:
        if not spec.name:
            raise InvalidArgument("Missing ModelSpec: the request names no model")
        version = spec.version.value if spec.HasField("version") else None
        return self.servable(
            spec.name, version, spec.version_label if spec.HasField("version_label") else None
        )

    def metadata(
        self, name: str, version: int | None = None, label: str | None = None
    ) -> get_model_metadata_pb2.GetModelMetadataResponse:
        return inference.metadata(self.servable(name, version, label))

    def predict(
        self, request: predict_pb2.PredictRequest, deadline: float | None = None
    ) -> predict_pb2.PredictResponse:
        servable = self.resolve(request.model_spec)
        return inference.predict(servable, request, deadline, as_content=self.options.reply_as_tensor_content)

    def classify(
        self, request: classification_pb2.ClassificationRequest, deadline: float | None = None
    ) -> classification_pb2.ClassificationResponse:
        servable = self.resolve(request.model_spec)
        return examples.classify(servable, request, deadline, check_method=self.options.check_method_name)

    def regress(
        self, request: regression_pb2.RegressionRequest, deadline: float | None = None
    ) -> regression_pb2.RegressionResponse:
        servable = self.resolve(request.model_spec)
        return examples.regress(servable, request, deadline, check_method=self.options.check_method_name)

    def multi_inference(
        self, request: inference_pb2.MultiInferenceRequest, deadline: float | None = None
    ) -> inference_pb2.MultiInferenceResponse:
        servable = self.resolve(examples.shared_spec(request))
        return examples.multi_inference(
            servable, request, deadline, check_method=self.options.check_method_name
        )
