"""`generate` and `generate_stream`: a flat JSON object in, and one or a stream of them out."""

import codecs
import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import orjson

from mms.catalog import INVOKE
from mms.core.errors import Error, InvalidArgument
from mms.ipc.messages import JSON, Request, Response
from mms.payloads.user_json import parse_json
from mms.protocols.open_inference import metadata
from mms.tensors.model_set import ModelSet
from mms.tensors.runtime import GeneratesText

_EVENTS = "text/event-stream; charset=utf-8"
_TEXT = "text_output"


def answer(request: Request, models: ModelSet) -> Response:
    document, reply = _read(request), _Reply(request, models)
    if type(document.get("inputs")) is list and all(type(each) is dict for each in document["inputs"]):
        from mms.protocols.open_inference import rest  # MLServer takes the body of `infer` here.

        response = rest.answer(request, models)
        return Response(_event(response.read()), _EVENTS) if reply.streams else response
    if type(parameters := document.get("parameters") or {}) is not dict:
        raise InvalidArgument("parameters must be an object")
    fields = {key: value for key, value in (parameters | document).items() if key not in ("id", "parameters")}
    runtime = metadata.find(models, reply.name, request.version).runtime
    if not isinstance(runtime, GeneratesText):
        return reply.whole(_run_tensors(fields, request, models, reply.name))
    if type(text := fields.pop("text_input", None)) is not str:
        raise InvalidArgument("The request needs a text_input, as a string")
    try:
        rest_of_text = runtime.generate(text, fields, reply.send_text if reply.streams else None)
    except Error as error:
        if reply.has_begun:
            return reply.late_failure(error)
        raise
    return reply.whole({_TEXT: rest_of_text}) if rest_of_text or not reply.has_begun else Response(b"")


def adapt(request: Request, models: ModelSet) -> Callable[[Response | Error], Response | Error]:
    """A handler gets the object as its JSON body. Its text becomes `text_output`, and its objects stay."""
    reply = _Reply(request, models)
    request.operation, request.send_part = INVOKE, reply.take_part
    request.headers["content-type"] = JSON  # `curl -d` calls everything a form.
    request.headers.pop("accept", None)
    return reply.convert


def _read(request: Request) -> dict[str, Any]:
    try:
        document = parse_json(request.body.decode())
    except ValueError as error:
        raise InvalidArgument(f"The request body is not valid JSON: {error}") from None
    if type(document) is not dict:
        raise InvalidArgument("The request body must be a JSON object")
    return document


def _run_tensors(fields: dict[str, Any], request: Request, models: ModelSet, name: str) -> dict[str, Any]:
    from mms.protocols.open_inference import codec, rest
    from mms.protocols.open_inference.datatypes import DATATYPES
    from mms.protocols.open_inference.inference import Inference, Input

    inference, inputs = Inference(models, name, request, fields), []
    for key, spec in (inference.signature.inputs | inference.signature.optional).items():
        if key in fields:
            values = codec.flatten(key, fields[key])
            shape = codec.shape_for(len(values), spec.shape)
            inputs.append(Input(key, codec.from_values(key, DATATYPES.get(spec.dtype), shape, values), {}))
    results = {key: rest.values_of(key, each) for key, each in inference.run(inputs, ()).items()}
    return {key: values[0] if len(values) == 1 else values for key, values in results.items()}


def _event(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


class _Reply:
    def __init__(self, request: Request, models: ModelSet) -> None:
        self.name, self.streams = request.path.split("/")[3], request.path.endswith("_stream")
        self.has_begun = False
        self._send, self._kept = request.send_part, list[bytes]()
        self._decoder = codecs.getincrementaldecoder("utf-8")(
            "replace"
        )  # A chunk may end inside a character.
        own = metadata.find(models, self.name, request.version).version if models.versions else 1
        self._common = {"model_name": self.name, "model_version": models.version or str(own)}
        if b'"id"' in request.body:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                self._common["id"] = str(orjson.loads(request.body)["id"])

    def whole(self, fields: dict[str, Any]) -> Response:
        data = self._encode(fields)
        return Response(_event(data), _EVENTS) if self.streams else Response(data)

    def late_failure(self, error: Exception) -> Response:
        return Response(_event(orjson.dumps({"error": str(error)})), _EVENTS)

    def send_text(self, text: str) -> bool:
        return self._push({_TEXT: text})

    def take_part(self, part: Response) -> bool:
        if self.streams:
            return self._push(self._fields(part.read(), part.content_type))
        self._kept.append(part.read())
        return True

    def convert(self, result: Response | Error) -> Response | Error:
        if isinstance(result, Error) or result.status >= 400:
            cause = result if isinstance(result, Error) else Error(result.read().decode(errors="replace"))
            return self.late_failure(cause) if self.has_begun else result
        kind, chunks = (
            result.content_type,
            iter([result.body]) if isinstance(result.body, bytes) else result.body,
        )
        if self.streams:
            result.body, result.content_type = self._events(chunks, kind), _EVENTS
        else:
            result.body, result.content_type = self._encode(self._joined([*self._kept, *chunks], kind)), JSON
        result.status = 200
        return result

    def _push(self, fields: dict[str, Any]) -> bool:
        self.has_begun = True
        return bool(self._send and self._send(self.whole(fields)))

    def _events(self, chunks: Iterator[bytes], content_type: str | None) -> Iterator[bytes]:
        try:
            for chunk in filter(None, chunks):
                yield _event(self._encode(self._fields(chunk, content_type)))
        except Exception as cause:
            traceback.print_exc()
            yield self.late_failure(cause).read()
        finally:
            if close := getattr(chunks, "close", None):
                close()

    def _joined(self, chunks: list[bytes], content_type: str | None) -> dict[str, Any]:
        """The texts of a stream are joined, and any other key gets a list of its values."""
        parts = [self._fields(each, content_type) for each in chunks if each]
        if len(parts) == 1:
            return parts[0]
        keys = dict.fromkeys(key for each in parts for key in each)
        columns = {key: [each[key] for each in parts if key in each] for key in keys}
        return {
            key: "".join(values) if key in (_TEXT, "outputs") and {*map(type, values)} == {str} else values
            for key, values in columns.items()
        } or {_TEXT: ""}

    def _fields(self, chunk: bytes, content_type: str | None) -> dict[str, Any]:
        """A token such as `42` stays text, whatever type its stream claims."""
        if chunk[:1] in (b"{", b"[") and not (content_type or "").startswith("text/"):
            with contextlib.suppress(ValueError):
                if type(value := orjson.loads(chunk)) is dict:
                    return value
                if content_type == JSON:
                    return {_TEXT: value}
        return {_TEXT: self._decoder.decode(chunk)}

    def _encode(self, fields: dict[str, Any]) -> bytes:
        return orjson.dumps(fields | self._common, option=orjson.OPT_SERIALIZE_NUMPY)
