"""The invoke routes of a model with no handler: decode by Content-Type, run, and encode by Accept."""

from collections.abc import Sequence
from typing import cast
from urllib.parse import parse_qsl

from mms.core import attributes
from mms.core.errors import Error
from mms.core.signature import Batch, Signature, Tensors
from mms.core.tfs_routes import Route
from mms.ipc.messages import JSON, Request, Response
from mms.payloads import json_text, replies, shapes, table, vectors
from mms.payloads.call import Document, Target
from mms.payloads.instances import has_numpy
from mms.payloads.media import reply_type
from mms.protocols.tf_serving import rest
from mms.tensors.model_set import ModelSet, Servable
from mms.tensors.runtime import TakesDocuments

# Kernels report a wrong shape as an invalid argument, an internal error or an unimplemented case.
_KERNEL_STATUSES = (400, 500, 501)


def answer(request: Request, models: ModelSet) -> Response:
    headers = request.headers
    chosen = attributes.parse_attributes(
        headers.get(attributes.HEADER, ""), models.default, models.single_model, request.version
    )
    content_type, accept = headers.get("content-type", ""), headers.get("accept", "")
    signature = (
        dict(parse_qsl(request.query)).get("signature_name") if "signature_name" in request.query else None
    )
    return serve(models, chosen.route, request.body, content_type, accept, request.deadline, signature)


def serve(
    models: ModelSet,
    route: Route,
    body: bytes,
    content_type: str,
    accept: str,
    deadline: float | None,
    signature_name: str | None = None,
) -> Response:
    """Run a payload of any format. Raises Error."""
    media_type = reply_type(accept)
    default = signature_name or models.default_signature
    if models.takes_documents and route.verb == "predict":
        from mms.payloads import documents

        runtime = cast(TakesDocuments, models.get(route.name, route.version, route.label).runtime)
        return documents.encode(
            runtime.answer(documents.decode(body, content_type, runtime), default), media_type
        )
    found: list[Servable] = []

    def find(name: str = "") -> Signature:
        """It is lazy, because a fault in the body is reported before a missing model."""
        if not found:
            found.append(models.get(route.name, route.version, route.label))
        return found[0].invoke_signature(name or default)

    if content_type not in (JSON, "") or not json_text.is_one_request(body):  # Most requests skip this.
        call = table.decode(body, content_type, Target(route.verb, find))
        if not isinstance(call, Document):
            return replies.encode(_run(find(), found[0], call, deadline), media_type)
        body = call.body
    if route.verb != "predict" or not has_numpy():
        return replies.convert(rest.serve(models, route, body, deadline), media_type)
    request, signature, inputs = rest.decoder()(body, find)
    return replies.encode(
        _run(
            signature,
            found[0],
            Batch(inputs, "inputs" not in request or signature.columns is not None),
            deadline,
        ),
        media_type,
    )


def _run(signature: Signature, servable: Servable, call: Batch, deadline: float | None) -> Batch:
    return Batch(run_checked(servable, signature, call.tensors, deadline), call.by_rows)


def run_checked(
    servable: Servable,
    signature: Signature,
    inputs: Tensors,
    deadline: float | None,
    names: Sequence[str] = (),
) -> Tensors:
    """Compute the named outputs, or all. A wrong shape raises BadRequest, even if the model takes it."""

    def run_again(tensors: Tensors) -> Tensors:
        return run_checked(servable, signature, tensors, deadline, names)

    try:
        outputs = servable.runner(signature.name, names)(inputs, deadline)
    except Error as error:
        if error.status in _KERNEL_STATUSES:
            if columns := vectors.as_columns(inputs, signature):
                return run_again(inputs | columns)
            raise shapes.explained(
                error, {name: each.shape for name, each in inputs.items()}, signature
            ) from None
        raise
    if corrected := vectors.corrected(inputs, outputs, signature, run_again):
        return corrected
    shapes.check(inputs, outputs, signature)
    return outputs
