"""The invoke routes of a model with no handler: decode by Content-Type, run, and encode by Accept."""

from mms.core import attributes
from mms.core.errors import Error
from mms.core.signature import DEFAULT_SIGNATURE, Batch, Signature, find_signature
from mms.core.tfs_routes import Route
from mms.ipc.messages import JSON, Request, Response
from mms.payloads import json_text, replies, shapes, table
from mms.payloads.call import Document, Target
from mms.payloads.media import reply_type
from mms.protocols.tf_serving import rest
from mms.tensors.model_set import ModelSet

# Kernels report a wrong shape as an invalid argument, an internal error or an unimplemented case.
_KERNEL_STATUSES = (400, 500, 501)


def answer(request: Request, models: ModelSet) -> Response:
    headers = request.headers
    chosen = attributes.parse_attributes(
        headers.get(attributes.HEADER, ""), models.default, models.single_model, request.version
    )
    content_type, accept = headers.get("content-type", ""), headers.get("accept", "")
    return serve(models, chosen.route, request.body, content_type, accept, request.deadline)


def serve(
    models: ModelSet, route: Route, body: bytes, content_type: str, accept: str, deadline: float | None
) -> Response:
    """Run a payload of any format. Raises Error."""
    media_type = reply_type(accept)
    if content_type not in (JSON, "") or not json_text.is_one_request(body):  # Most requests skip this.

        def signature() -> Signature:
            return find_signature(models.get(route.name, route.version).signatures, DEFAULT_SIGNATURE)

        call = table.decode(body, content_type, Target(route.verb, signature))
        if not isinstance(call, Document):
            return replies.encode(_run(models, route, call, deadline), media_type)
        body = call.body
    if route.verb != "predict" or (models.child and not replies.needs_tensors(media_type)):
        return replies.convert(rest.serve(models, route, body, deadline), media_type)
    return replies.encode(rest.predict(models, route, body, deadline), media_type)


def _run(models: ModelSet, route: Route, inputs: Batch, deadline: float | None) -> Batch:
    servable = models.get(route.name, route.version)
    try:
        return Batch(servable.run(DEFAULT_SIGNATURE, inputs.tensors, deadline), inputs.by_rows)
    except Error as error:
        given = {name: tensor.shape for name, tensor in inputs.tensors.items()}
        if error.status in _KERNEL_STATUSES:
            raise shapes.explained(error, given, servable.signatures[DEFAULT_SIGNATURE]) from None
        raise
