"""TF Serving's REST API, apart from any transport."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import orjson

from mms.core.errors import InvalidArgument
from mms.core.signature import DEFAULT_SIGNATURE, Batch, Signature, Tensors, find_signature
from mms.core.tfs_routes import Route, parse_route
from mms.ipc.messages import Request, Response
from mms.protocols.tf_serving import metadata
from mms.tensors.model_set import ModelSet
from mms.tensors.runtime import TfServingNative


def answer(request: Request, models: ModelSet) -> Response:
    route = parse_route(request.method, request.path)
    if route.version != request.version and route.takes_chosen_version:
        route = dataclasses.replace(route, version=request.version)
    return Response(serve(models, route, request.body, request.deadline))


def serve(models: ModelSet, route: Route, body: bytes, deadline: float | None) -> bytes:
    """The body of the 200 reply, with TF Serving's own digits. Raises Error."""
    if models.child:
        return models.child.rest(route, body)
    if route.verb == "predict":
        from mms.tensors.json_encoding import encode_predictions

        outputs, by_rows = predict(models, route, body, deadline)
        return encode_predictions(outputs, bool(by_rows), exact=True)
    if route.verb == "status":
        return orjson.dumps(metadata.status(models, route.name, route.version))
    if route.verb == "metadata":
        return orjson.dumps(metadata.describe(models.get(route.name, route.version, route.label)))
    versions = models.versions.get(route.name)
    if versions and not all(isinstance(each.runtime, TfServingNative) for each in versions.serving.values()):
        raise InvalidArgument(f"Model {route.name} is {models.noun}, which has predict but not {route.verb}")
    from mms.protocols.tf_serving import rest_examples

    return rest_examples.serve(models, route, body, deadline)


def predict(models: ModelSet, route: Route, body: bytes, deadline: float | None) -> Batch:
    found = []

    def find(name: str) -> Signature:
        found.append(models.get(route.name, route.version, route.label))
        return find_signature(found[0].signatures, name or DEFAULT_SIGNATURE)

    request, signature, inputs = decoder()(body, find)
    return Batch(found[0].run(signature.name, inputs, deadline), "instances" in request)


@functools.cache
def decoder() -> Callable[[bytes, Callable[[str], Signature]], tuple[dict[str, Any], Signature, Tensors]]:
    """It needs NumPy, and an import statement in every request would slow a small model."""
    from mms.tensors.json_predict import decode_body

    return decode_body
