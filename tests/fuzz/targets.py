"""Each target feeds bytes to a parser, and raises if anything but a result or a refusal comes back."""

import contextlib
import dataclasses
import io
import json
from types import SimpleNamespace

import numpy as np

from mms.core import tfs_routes
from mms.core.errors import Error
from mms.core.signature import Batch, Signature, TensorSpec
from mms.engine import http_wire
from mms.instance.conventions.djl import nd_list
from mms.ipc import frames
from mms.ipc.messages import Request
from mms.payloads import media, table
from mms.payloads.call import Document, Target
from mms.protocols.open_inference import grpc as v2_grpc
from mms.protocols.open_inference import rest as v2_rest
from mms.tensors import json_parsing, json_predict, tables
from mms.tensors.json_encoding import encode_predictions
from mms.tensors.model_set import ModelSet, Servable
from tests.fuzz import archives, front_end

SIGNATURES = [
    Signature("serving_default", {name: TensorSpec(*spec) for name, spec in inputs.items()}, {})
    for inputs in (
        {"x": ("float32", None)},
        {"x": ("float64", (-1, 3))},
        {"x": ("string", (-1,))},
        {"x": ("int64", (-1,))},
        {"x": ("uint8", (-1, 1))},
        {"x": ("uint64", None)},
        {"x": ("bool", ())},
        {"a": ("float32", (-1,)), "b": ("string", None)},
    )
]
MODELS = [Target("predict", lambda each=each: each) for each in SIGNATURES]
MODELS.append(Target("classify", lambda: SIGNATURES[0]))


@contextlib.contextmanager
def refusals():
    try:
        yield
    except Error as error:
        if not 400 <= error.status < 500:
            raise


def frame(data):
    """The way that the bytes are cut into reads must not matter."""

    def read_all(most):
        stream, received = io.BytesIO(data), []
        channel = frames.Channel(SimpleNamespace(recv=lambda size: stream.read(min(size, most))))
        with contextlib.suppress(frames.FrameError):
            while True:
                received.append(channel.receive())
        return received

    assert read_all(3) == read_all(2**20)


def tensor_json(data):
    """The quick parsers must agree with the plain one."""
    plain = _or_none(json_parsing.parse_plain, data)
    assert repr(_or_none(json_parsing.parse, data)) == repr(plain)
    packed = json_parsing.parse_packed(data)
    assert packed is None or plain is not None
    if _or_none(json_predict.signature_name, plain) is None:
        return
    for signature in SIGNATURES:
        tensors = _or_none(json_predict.decode_inputs, plain, signature)
        # Where packed values are refused, the server parses again.
        if packed and (quick := _or_none(json_predict.decode_inputs, packed, signature)):
            assert tensors and _contents(quick) == _contents(tensors)
        for exact in (True, False) if tensors else ():
            with refusals():
                json.loads(encode_predictions(tensors, "instances" in plain, exact).decode("latin-1"))


def payload(content_type):
    """The first line holds the Content-Type's parameters, and the rest is the body."""

    def target(data):
        parameters, _, body = data.partition(b"\n")
        for model in MODELS:
            call = _or_none(table.decode, body, f"{content_type};{parameters.decode('latin-1')}", model)
            if isinstance(call, Document) and call.body.decode("latin-1") not in body.decode("latin-1"):
                json.loads(call.body, parse_int=float)
            elif isinstance(call, Batch) and call.by_rows:
                dtypes = {
                    name: "string" if each.dtype == object else each.dtype
                    for name, each in call.tensors.items()
                }
                assert dtypes == {name: spec.dtype for name, spec in model.signature().inputs.items()}
                assert len(set(map(len, call.tensors.values()))) == 1

    return target


class _Echo:
    def __init__(self, signature):
        self.signatures = {signature.name: dataclasses.replace(signature, outputs=signature.inputs)}

    def run(self, signature, inputs, deadline, outputs):
        return {name: inputs[name] for name in outputs}


def _echoes():
    table_model = tables.signature_of("serving_default", ["a", "b"], 2, ["b"], {})
    for signature in (*SIGNATURES, table_model):
        models = ModelSet("an echo", "m")
        models.add(Servable("m", 1, _Echo(signature), None))
        yield models


ECHOES = list(_echoes())


def binary_tensors(data):
    """The JSON ends at the first zero byte, and tensors follow. A reply must be as long as it says."""
    head, _, binary = data.partition(b"\0")
    request = Request(head + binary, {v2_rest.LENGTH_HEADER: str(len(head))}, path="/v2/models/m/infer")
    for models in ECHOES:
        if reply := _or_none(v2_rest.answer, request, models):
            length = int((reply.headers or {}).get(v2_rest.LENGTH_HEADER, len(reply.body)))
            outputs = json.loads(reply.body[:length])["outputs"]
            sizes = (each.get("parameters", {}).get("binary_data_size", 0) for each in outputs)
            assert length + sum(sizes) == len(reply.body)


def infer_message(data):
    for models in ECHOES:
        _or_none(v2_grpc.answer, Request(data), models)


def nd_lists(data):
    _or_none(nd_list.decode, data)


def accept(data):
    chosen = media.reply_type(data.decode("latin-1"))
    assert chosen in (media.JSON, media.JSON_LINES, media.CSV, media.NPY, media.NPZ)


def route(data):
    for method in ("GET", "POST", "PUT"):
        if found := _or_none(tfs_routes.parse_route, method, data.decode(errors="replace")):
            assert tfs_routes.parse_route(found.method, found.path) == found


def http(data):
    stream, peer = io.BufferedReader(io.BytesIO(data)), SimpleNamespace(sendall=len)
    with contextlib.suppress(EOFError), refusals():  # EOFError: the peer has left
        try:
            while True:
                assert http_wire.read_request(peer, stream).target
        except Error as error:
            if error.status != 501:  # RFC 9112's answer to an unknown Transfer-Encoding
                raise


def _or_none(function, *arguments):
    with refusals():
        return function(*arguments)
    return None


def _contents(tensors):
    return {name: (np.shape(each), each.dtype, repr(each.tolist())) for name, each in tensors.items()}


TARGETS = {
    "frame": frame,
    "tensor_json": tensor_json,
    "json_lines": payload(media.JSON_LINES),
    "csv": payload(media.CSV),
    "arrays": payload(media.NPY),
    "multipart": payload(media.MULTIPART),
    "url_encoded": payload(media.URL_ENCODED),
    "binary_tensors": binary_tensors,
    "infer_message": infer_message,
    "nd_list": nd_lists,
    "accept": accept,
    "route": route,
    "http": http,
    "connection": front_end.connection,
    "routes": front_end.routes,
    "archive": archives.archive,
    "archive_entries": archives.entries,
}
