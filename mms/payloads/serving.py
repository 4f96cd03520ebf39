"""Decode by Content-Type, run, and encode by Accept."""

import functools
import json
from collections.abc import Mapping

from mms.core.errors import BadRequest, Error
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensors, TensorSpec
from mms.core.tfs_routes import Route
from mms.ipc.messages import JSON, Request, Response
from mms.payloads import json_text, replies, shapes, table
from mms.payloads.call import Call, Document, Instances, Target
from mms.payloads.media import CSV, NPY, NPZ, reply_type
from mms.tensors.runtime import Runtime

# Kernels report a wrong shape as an invalid argument, an internal error or an unimplemented case.
_KERNEL_STATUSES = (400, 500, 501)


def predict(runtime: Runtime, route: Route, request: Request) -> Response:
    """Answer a request to a model that has no script."""
    result = _run(runtime, route, request.body, request.headers.get("content-type", ""), request.deadline)
    media_type = reply_type(request.headers.get("accept", ""))
    if media_type not in (NPY, NPZ):
        return _encode_text(_as_json(result), media_type)
    return _encode_arrays(result, media_type, _output_specs(runtime, route, request.body))


def to_reply(runtime: Runtime, route: Route, body: bytes, content_type: str, deadline: float | None) -> bytes:
    """Run a payload of any format, and return TF Serving's JSON reply. Raises Error."""
    return _as_json(_run(runtime, route, body, content_type, deadline))


def encode_reply(reply: bytes, accept: str) -> Response:
    """TF Serving's JSON reply, in the format that an Accept header asks for."""
    media_type = reply_type(accept)
    return (
        _encode_arrays(reply, media_type, {}) if media_type in (NPY, NPZ) else _encode_text(reply, media_type)
    )


def _run(
    runtime: Runtime, route: Route, body: bytes, content_type: str, deadline: float | None
) -> bytes | Tensors:
    if content_type in (JSON, "") and json_text.is_one_request(body):  # most requests, so kept short
        return runtime.rest(route, body, deadline, exact=False)
    call = table.decode(body, content_type, Target(route.verb, functools.partial(runtime.signature, route)))
    try:
        if isinstance(call, Document):
            return runtime.rest(route, call.body, deadline, exact=False)
        if isinstance(call, Instances):
            from mms.payloads import arrays

            return arrays.to_predictions(runtime.predict(route, DEFAULT_SIGNATURE, call.tensors, deadline))
        return runtime.predict(route, DEFAULT_SIGNATURE, call, deadline)
    except Error as error:
        converted = not isinstance(call, Document) or call.converted
        if converted and error.status in _KERNEL_STATUSES and route.verb == "predict":
            signature = runtime.signature(route)
            if mismatch := shapes.mismatch(_shapes(call, signature), signature):
                raise BadRequest(f"{mismatch} The model said: {error.message}") from None
        raise


def _shapes(call: Call, signature: Signature) -> dict[str, tuple[int, ...]]:
    if not isinstance(call, Document):
        tensors = call.tensors if isinstance(call, Instances) else call
        return {name: tensor.shape for name, tensor in tensors.items()}
    rows = json.loads(call.body, parse_int=float).get("instances")
    if not rows:
        return {}
    first = rows[0]
    if type(first) is not dict:
        first = dict.fromkeys(signature.inputs, first) if len(signature.inputs) == 1 else {}
    return {name: (len(rows), *shapes.shape_of(value)) for name, value in first.items()}


def _output_specs(runtime: Runtime, route: Route, body: bytes) -> Mapping[str, TensorSpec]:
    """The types that a JSON reply has lost, unless the request may have chosen another signature."""
    if route.verb != "predict" or b'"signature_name"' in body:
        return {}
    return runtime.signature(route).outputs


def _as_json(result: bytes | Tensors) -> bytes:
    if isinstance(result, bytes):
        return result
    from mms.payloads import arrays

    return arrays.to_json(result)


def _encode_text(reply: bytes, media_type: str) -> Response:
    if media_type == CSV:
        return Response(replies.to_csv(reply), CSV)
    # Batch transform assembles its output by line.
    return Response(reply.replace(b"\n", b"") if b"\n" in reply else reply, media_type)


def _encode_arrays(result: bytes | Tensors, media_type: str, specs: Mapping[str, TensorSpec]) -> Response:
    from mms.payloads import arrays

    if isinstance(result, bytes):
        result = arrays.from_json(replies.read_columns(result), specs)
    return arrays.encode(result, media_type)
