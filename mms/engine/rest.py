"""TF Serving's REST API on the engine, apart from any transport."""

from collections.abc import Mapping
from typing import Any

import orjson
from google.protobuf import json_format

from mms.core.signature import Signature
from mms.core.tfs_routes import Route
from mms.engine import protos, rest_examples
from mms.engine.engine import Engine
from mms.tensors.json_predict import Runner, serve_predict


class RestApi:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def handle(self, route: Route, body: bytes, deadline: float | None, exact: bool = True) -> bytes:
        """Return the body of the 200 reply, or raise an `Error`. Thread-safe.

        Without `exact`, predictions may have any digits that round-trip.
        """
        match route.verb:
            case "predict":
                return serve_predict(body, lambda: self._find_model(route), deadline, exact)
            case "classify":
                request = rest_examples.decode(body, route, protos.classification_pb2.ClassificationRequest())
                return rest_examples.encode_classifications(self._engine.classify(request, deadline).result)
            case "regress":
                request = rest_examples.decode(body, route, protos.regression_pb2.RegressionRequest())
                return rest_examples.encode_regressions(self._engine.regress(request, deadline).result)
            case "metadata":
                return self._metadata(route)
            case _:
                return orjson.dumps(_to_dict(self._engine.status(route.name, route.version)))

    def _find_model(self, route: Route) -> tuple[Mapping[str, Signature], Runner]:
        servable = self._engine.servable(route.name, route.version, route.label)
        return servable.signatures, servable.run

    def _metadata(self, route: Route) -> bytes:
        response = self._engine.metadata(route.name, route.version, route.label)
        # Unpacked by hand, because the JSON form of an Any would add an "@type" key.
        signatures = protos.get_model_metadata_pb2.SignatureDefMap()
        response.metadata["signature_def"].Unpack(signatures)
        return orjson.dumps(
            {"model_spec": _to_dict(response.model_spec), "metadata": {"signature_def": _to_dict(signatures)}}
        )


def _to_dict(message: Any) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
