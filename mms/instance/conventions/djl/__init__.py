"""The `handle(inputs)` of DJL Serving's Python engine."""

import re
import sys
from collections.abc import Iterator
from typing import Any

from mms.core import attributes
from mms.core.errors import BadRequest, Error, Exhausted
from mms.instance import imports, responses, user_code
from mms.instance.conventions.djl import encode_decode, nd_list
from mms.instance.conventions.djl.messages import Input, Output, PairList, batch_key
from mms.instance.conventions.mms_handle.batch import read_inputs
from mms.ipc.messages import JSON, Request, Response
from mms.ipc.plan import InstanceSpec
from mms.tensors.model_set import ModelSet

_FAILED = 424
_FOR_ONE = re.compile(r"batch_([0-9]{1,6})[._](.+)")


class Engine:
    def __init__(self, spec: InstanceSpec, models: ModelSet) -> None:
        plan = spec.plan
        assert plan.entry
        _provide_package()
        self._common = {"model_dir": plan.folder, "device_id": "0" if spec.device.is_gpu else "-1"}
        name = plan.options.function
        self._handle: Any = getattr(user_code.import_file(plan.entry), name, None)
        if not callable(self._handle):
            raise BadRequest(f"{plan.entry} must define the function {name}(inputs)")
        user_code.require_arguments(self._handle, 1, f"{name} must take (inputs)")
        first = Input()
        first.properties = plan.options.properties | self._common
        output = user_code.finished(self._handle(first))
        if isinstance(output, Output) and output.code >= 300:
            said = b" ".join(output.content.get_values()).decode(errors="replace")
            raise Error(f"the handler's first call gave status {output.code} ({output.message}) {said}")

    def __call__(self, requests: list[Request]) -> list[Response | Error]:
        read = list(map(self._read, requests))
        accepted = [each for each in read if isinstance(each, Input)]
        try:
            answers = self._answer(accepted) if accepted else []
        except Exception as cause:
            answers = [_as_failure(user_code.as_batch_error(cause, len(accepted), _FAILED))] * len(accepted)
        rest = iter(answers)
        return [next(rest) if isinstance(each, Input) else each for each in read]

    def _read(self, request: Request) -> Input | Error:
        one = Input()
        pairs = (each.partition("=") for each in request.headers.get(attributes.HEADER, "").split(";"))
        custom = {key.strip(): value.strip() for key, equals, value in pairs if equals}
        # Headers arrive in lower case, and handlers look for the usual spelling in the dict.
        one.properties = {key.title(): value for key, value in request.headers.items()} | custom
        if one.get_property("handler") is not None:
            return BadRequest("A request cannot choose the handler.")
        one.properties.pop("batch_size", None)
        one.properties |= self._common
        try:
            fields, _ = read_inputs(request, decode=False, with_query=True)
        except Error as error:
            return error
        for key, value in (fields or {"body": bytearray()}).items():
            is_body = key == "body" and value == request.body
            one.content.add("data" if is_body else key, value)
        return one

    def _answer(self, inputs: list[Input]) -> list[Response | Error]:
        output = user_code.finished(self._handle(self._joined(inputs) if len(inputs) > 1 else inputs[0]))
        if output is None:
            return [Response(b"", None, 204)] * len(inputs)
        if not isinstance(output, Output):
            raise Error(f"the handler must return an Output, not {type(output).__name__}", _FAILED)
        if output.code >= 300 and output.content.size() == 1 < len(inputs):  # It may quote any request.
            print(output.content.value_at(0).decode(errors="replace"), file=sys.stderr)
            cause = f"A batch of {len(inputs)} requests failed. The cause is in the model's log"
            output.content = Output().error(cause, output.code).content
            output.add_property("content-type", JSON)
        replies = [Response(body, None) for body in _bodies(output, len(inputs))]
        for index, each in enumerate(replies):
            responses.set_head(each, output.code, _properties_for(output, index, len(inputs)))
        replies[-1].after_response = output.afterwards
        return [*replies]

    def _joined(self, inputs: list[Input]) -> Input:
        whole = Input()
        whole.properties = {"batch_size": str(len(inputs)), **self._common}
        for index, each in enumerate(inputs):
            whole.properties |= {batch_key(key, index): value for key, value in each.properties.items()}
            for key, value in zip(each.content.keys, each.content.values, strict=True):
                whole.content.add(batch_key(key, index), value)
        return whole


def _properties_for(output: Output, index: int, count: int) -> dict[str, object]:
    """A name such as `batch_1_user` is for that request alone."""
    shared: dict[str, object] = {}
    own: dict[str, object] = (
        {"content-type": kind} if count > 1 and (kind := output.item_types.get(index)) else {}
    )
    for key, value in output.properties.items():
        if not (found := _FOR_ONE.fullmatch(key)):
            shared[key] = value
        elif int(found[1]) == index:
            own[found[2]] = value
    replaced = {key.lower() for key in own}
    return {key: value for key, value in shared.items() if key.lower() not in replaced} | own


def _bodies(output: Output, count: int) -> list[bytes | Iterator[bytes]]:
    if output.stream is not None:
        if count > 1:
            raise Error("a handler that streams answers one request at a time; set batch_size=1", _FAILED)
        return [_chunks(output.stream)]
    values = list(map(bytes, output.content.values))
    if count == 1 or (output.code >= 300 and len(values) == 1):
        data = output.content.get("data")
        return [bytes(data) if data is not None else values[0] if values else b""] * count
    indices = [output.batch_indices.get(place, place) for place in range(len(values))]
    if sorted(indices) != list(range(count)):
        raise Error(f"the handler must add one item for each of the batch's {count} requests", _FAILED)
    return [value for _, value in sorted(zip(indices, values, strict=True))]


def _chunks(stream: Iterator[bytes]) -> Iterator[bytes]:
    """A failure after the first chunk ends the stream with its text, which is what DJL's callers expect."""
    first = next(stream, b"")

    def rest() -> Iterator[bytes]:
        yield first
        try:
            yield from stream
        except Exception as cause:
            user_code.report(cause)
            yield str(cause).encode(errors="replace")

    return rest()


def _as_failure(error: Error) -> Response | Error:
    if isinstance(error, Exhausted):
        return error
    output = Output().error(error.message, error.status)
    return Response(bytes(output.content.value_at(0)), status=error.status)


def _provide_package() -> None:
    classes = {"Input": Input, "Output": Output, "PairList": PairList}
    imports.provide("djl_python", **classes)
    for module in ("inputs", "outputs", "pair_list"):
        imports.provide(f"djl_python.{module}", **classes)
    imports.provide("djl_python.encode_decode", encode=encode_decode.encode, decode=encode_decode.decode)
    imports.provide("djl_python.np_util", from_nd_list=nd_list.decode, to_nd_list=nd_list.encode)


load = Engine
