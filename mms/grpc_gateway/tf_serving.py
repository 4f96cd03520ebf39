"""TF Serving's services, for every model. Of a request, only `model_spec` is read."""

import functools
import importlib
from types import ModuleType

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import BytesValue

from mms.catalog import TFS_GRPC, Trait
from mms.client.client import Client
from mms.core.errors import Code, Forbidden, InvalidArgument, NotFound, NotLoaded, StatusError
from mms.core.names import NAME
from mms.core.tfs_routes import Route, not_found
from mms.grpc_gateway.relay import Relay, reporting_errors
from mms.ipc.messages import Request
from mms.ipc.state import ModelStatus

SERVICES = {
    "tensorflow.serving.PredictionService": (
        "Predict",
        "Classify",
        "Regress",
        "MultiInference",
        "GetModelMetadata",
    ),
    "tensorflow.serving.ModelService": ("GetModelStatus", "HandleReloadConfigRequest"),
}


@functools.cache
def load_protos() -> ModuleType | None:
    """None if they are not installed. They come with TensorFlow, so they are imported only when needed."""
    try:
        from mms.protocols.tf_serving import protos
    except ImportError:
        return None
    # Reflection describes these. They come after `protos`, which imports their messages without TensorFlow.
    for module in ("prediction_service_pb2", "model_service_pb2"):
        importlib.import_module(f"tensorflow_serving.apis.{module}")
    return protos


def handlers(client: Client, relay: Relay) -> list[grpc.GenericRpcHandler]:
    serve = functools.partial(_serve, client, relay)
    return [
        grpc.method_handlers_generic_handler(
            service,
            {each: grpc.unary_unary_rpc_method_handler(functools.partial(serve, each)) for each in methods},
        )
        for service, methods in SERVICES.items()
    ]


def _serve(client: Client, relay: Relay, method: str, body: bytes, context: grpc.ServicerContext) -> bytes:
    with reporting_errors(context):
        if method == "HandleReloadConfigRequest":
            raise Forbidden("This server's models are managed: load and unload through /models")
        route = _read_route(method, body)
        version = None if route.version is None else str(route.version)
        relay.ensure(route.name, context, version)
        try:
            model = client.resolve(route.name, version)
        except NotLoaded:
            raise not_found(route) from None
        if model.status == ModelStatus.READY and Trait.TENSORS not in model.traits:
            raise StatusError(
                Code.FAILED_PRECONDITION, f"Model {route.name} is Python code, and has no TF Serving API."
            )
        request = Request(
            body, method="GET" if method.startswith("Get") else "POST", path=method, operation=TFS_GRPC
        )
        (reply,) = relay.call(route.name, version, request, context)
        return reply


def _read_route(method: str, body: bytes) -> Route:
    """Every request has its spec in field 1, and a status request has no other field that would be parsed."""
    if not (protos := load_protos()):
        raise StatusError(
            Code.UNIMPLEMENTED, "TF Serving's services need the package tensorflow-serving-api."
        )
    try:
        if method == "MultiInference":  # Field 1 is its tasks, which must all name the same model.
            body = BytesValue.FromString(body).value
        spec = protos.get_model_status_pb2.GetModelStatusRequest.FromString(body).model_spec
    except DecodeError:
        raise InvalidArgument(f"The message is not a {method} request") from None
    if not spec.name:
        raise InvalidArgument("Missing ModelSpec: the request names no model")
    version = spec.version.value if spec.HasField("version") else None
    if not NAME.fullmatch(spec.name) or (version or 0) < 0:
        raise NotFound(f"Servable not found for request: {spec.name!r:.80}, version {version}")
    return Route(spec.name, version, verb="status" if method == "GetModelStatus" else "predict")
