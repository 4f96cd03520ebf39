"""A client for each row of PROTOCOLS. It takes lists by input name, and gives lists by output name."""

import grpc
import numpy as np

from mms import catalog
from mms.core.errors import Code, StatusError
from mms.protocols.open_inference import codec
from mms.protocols.open_inference.datatypes import DATATYPES
from mms.protocols.open_inference.messages import SERVICE, message
from mms.protocols.tf_serving import protos, tensor_proto


class Refused(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


def _post(server, path, inputs):
    columns = {name: tensor.tolist() for name, tensor in inputs.items()}
    reply = server.post(path, json={"inputs": columns})
    if reply.status_code != 200:
        raise Refused(reply.status_code, reply.json()["error"])
    outputs = reply.json()["outputs"]
    return outputs if isinstance(outputs, dict) else {"y": outputs}


def invoke(server, name, inputs, version=None):
    return _post(server, f"/predictions/{name}/{version}" if version else f"/models/{name}/invoke", inputs)


def tfs_rest(server, name, inputs, version=None):
    return _post(server, f"/v1/models/{name}{f'/versions/{version}' if version else ''}:predict", inputs)


def tfs_grpc(server, name, inputs, version=None):
    spec = {"name": name} | ({"version": {"value": version}} if version else {})
    request = protos.predict_pb2.PredictRequest(model_spec=spec)
    for key, tensor in inputs.items():
        is_text = tensor.dtype.kind == "U"
        tensor_proto.fill(
            request.inputs[key], np.char.encode(tensor).astype(object) if is_text else tensor, False
        )
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        try:
            reply = protos.prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 60)
        except grpc.RpcError as error:
            raise Refused(StatusError(Code[error.code().name], "").status, error.details()) from None
    arrays = {key: tensor_proto.to_array(each) for key, each in reply.outputs.items()}
    return {
        key: (np.char.decode(each.astype(bytes)) if each.dtype == object else each).tolist()
        for key, each in arrays.items()
    }


def _v2_inputs(inputs):
    return [
        {"name": name, "shape": each.shape, "datatype": DATATYPES.get(each.dtype.name, "BYTES")}
        for name, each in inputs.items()
    ]


def _v2_post(server, name, version, verb, body):
    reply = server.post(f"/v2/models/{name}{f'/versions/{version}' if version else ''}/{verb}", json=body)
    if reply.status_code != 200:
        raise Refused(reply.status_code, reply.json()["error"])
    return reply.json()


def v2_rest(server, name, inputs, version=None):
    tensors = [each | {"data": inputs[each["name"]].tolist()} for each in _v2_inputs(inputs)]
    outputs = _v2_post(server, name, version, "infer", {"inputs": tensors})["outputs"]
    return {each["name"]: np.reshape(each["data"], each["shape"]).tolist() for each in outputs}


def v2_grpc(server, name, inputs, version=None):
    raws = [
        np.char.encode(each).astype(object) if each.dtype.kind == "U" else each for each in inputs.values()
    ]
    request = message("ModelInferRequest")(
        model_name=name,
        model_version=str(version or ""),
        inputs=_v2_inputs(inputs),
        raw_input_contents=list(map(codec.to_bytes, raws)),
    )
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        try:
            body = channel.unary_unary(f"/{SERVICE}/ModelInfer")(request.SerializeToString(), 60)
        except grpc.RpcError as error:
            raise Refused(StatusError(Code[error.code().name], "").status, error.details()) from None
    reply = message("ModelInferResponse").FromString(body)
    arrays = {
        each.name: codec.from_bytes("", each.datatype, list(each.shape), raw)
        for each, raw in zip(reply.outputs, reply.raw_output_contents, strict=True)
    }
    return {
        key: (np.char.decode(each.astype(bytes)) if each.dtype == object else each).tolist()
        for key, each in arrays.items()
    }


CLIENTS = {
    catalog.INVOKE: invoke,
    catalog.TFS_REST: tfs_rest,
    catalog.TFS_GRPC: tfs_grpc,
    catalog.V2_REST: v2_rest,
    catalog.V2_GRPC: v2_grpc,
}
# These carry no tensors with shapes, and tests/server/test_open_inference.py has them.
_OTHERS = (catalog.V2_METADATA, catalog.GENERATE, catalog.EXPLAIN)
WITH_TENSORS = [each for each in catalog.PROTOCOLS if each not in _OTHERS]
